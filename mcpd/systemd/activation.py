"""Takes the socket that systemd passes to a service, and notifies systemd of its state."""

import contextlib
import os
import socket

_FIRST_PASSED_DESCRIPTOR = 3


def is_main_process() -> bool:
    """Return whether this is the main process of a service, be it mcpd's or the user's own."""
    return os.environ.get("SYSTEMD_EXEC_PID") == str(os.getpid())


def take_listener() -> socket.socket | None:
    """Return the socket that systemd passed, if any. No child inherits it or its variables."""
    pid = os.environ.pop("LISTEN_PID", "")
    os.environ.pop("LISTEN_FDS", "")
    os.environ.pop("LISTEN_FDNAMES", "")
    if pid != str(os.getpid()):
        return None
    os.set_inheritable(_FIRST_PASSED_DESCRIPTOR, False)
    return socket.socket(fileno=_FIRST_PASSED_DESCRIPTOR)


class Notifier:
    """This tells systemd the state of the service. Outside a service it does nothing."""

    def __init__(self) -> None:
        address = os.environ.pop("NOTIFY_SOCKET", "")
        self._address = "\0" + address[1:] if address.startswith("@") else address
        # systemd ends the service after this many seconds without a notification.
        self.watchdog_timeout = float(os.environ.pop("WATCHDOG_USEC", "inf")) / 1e6

    def notify(self, state: str) -> None:
        if self._address:
            send_datagram(self._address, state.encode())


def send_datagram(address: str, data: bytes) -> None:
    """Drop what cannot be sent at once, because a stuck systemd must not stall the clients."""
    with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
        sender.sendto(data, socket.MSG_DONTWAIT, address)
