"""A connection to a host, with the limits on one that reads slowly."""

import contextlib
import socket
from collections.abc import Callable, Iterator

import structlog
import trio

from mcpd.wire import Wire

THROTTLE_AT = 32 << 20  # unread bytes, past which the host's requests are not read
DROP_AT = 256 << 20

log = structlog.get_logger()


class Peer:
    def __init__(self, connection: socket.socket, handle: Callable[[bytes], None]) -> None:
        self.connection = connection
        self.wire = Wire(connection.fileno(), handle, THROTTLE_AT)
        self._scope = trio.CancelScope()

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """Messages flow inside this block, which `hang_up` ends."""
        with self.wire, self._scope:
            yield

    def write(self, data: bytes) -> None:
        if self.wire.backlog > DROP_AT:
            log.warning("dropping a host that has stopped reading")
            self.wire.stop_writing()
            self.hang_up()
        self.wire.send(data)

    def hang_up(self) -> None:
        self._scope.cancel()

    def shut(self, half: int) -> None:
        with contextlib.suppress(OSError):  # it may be gone already
            self.connection.shutdown(half)
