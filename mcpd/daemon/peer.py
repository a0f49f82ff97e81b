"""Wraps a client's socket, and limits what a client that reads slowly can cost."""

import contextlib
import socket
from collections.abc import Callable, Iterator

import structlog
import trio

from mcpd.reactor import BufferedDescriptor

THROTTLE_AT = 32 << 20  # While a client has more bytes to read, its requests are not read.

log = structlog.get_logger()


class Peer:
    def __init__(self, connection: socket.socket, handle: Callable[[bytes], None]) -> None:
        self.connection = connection
        self.wire = BufferedDescriptor(
            connection.fileno(), handle, throttle_at=THROTTLE_AT, on_overflow=self._drop
        )
        self._scope = trio.CancelScope()

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """Messages flow inside this block, which `hang_up` ends."""
        with self.wire, self._scope:
            yield

    def _drop(self) -> None:
        log.warning("dropping a client that has stopped reading")
        self.hang_up()

    def hang_up(self) -> None:
        self._scope.cancel()

    def shut(self, half: int) -> None:
        with contextlib.suppress(OSError):  # The client may have gone already.
            self.connection.shutdown(half)
