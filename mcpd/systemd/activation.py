"""What systemd hands to a service, and what it expects to hear back."""

import contextlib
import os
import socket

_FIRST_PASSED = 3


def is_main_process() -> bool:
    """Whether systemd started this very process, as mcpd's service or as one of the user's."""
    return os.environ.get("SYSTEMD_EXEC_PID") == str(os.getpid())


def take_listener() -> socket.socket | None:
    """The socket that systemd passed, if it did. No child inherits it, or word of it."""
    pid, _, _ = (os.environ.pop(f"LISTEN_{name}", "") for name in ("PID", "FDS", "FDNAMES"))
    if pid != str(os.getpid()):
        return None
    os.set_inheritable(_FIRST_PASSED, False)
    return socket.socket(fileno=_FIRST_PASSED)


class Notifier:
    """Tells systemd how the service is doing. Outside a service it does nothing."""

    def __init__(self) -> None:
        address = os.environ.pop("NOTIFY_SOCKET", "")
        self._address = "\0" + address[1:] if address.startswith("@") else address
        # Seconds of silence after which systemd ends the service.
        self.watchdog = float(os.environ.pop("WATCHDOG_USEC", "inf")) / 1e6

    def tell(self, news: str) -> None:
        if self._address:
            send_datagram(self._address, news.encode())


def send_datagram(address: str, data: bytes) -> None:
    """Drops what cannot be sent at once: a stuck systemd must not stall the hosts."""
    with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
        sender.sendto(data, socket.MSG_DONTWAIT, address)
