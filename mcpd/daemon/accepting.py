"""Accepts connections, for both the unix socket and HTTP."""

import socket
from collections.abc import Awaitable, Callable

import structlog
import trio

log = structlog.get_logger()


async def accept_forever(
    listener: socket.socket, serve: Callable[[socket.socket], Awaitable[None]]
) -> None:
    """Serve each connection in a task, and close it afterwards. A bug ends only that one."""

    async def serve_and_close(connection: socket.socket) -> None:
        with connection:
            connection.setblocking(False)
            try:
                await serve(connection)
            except Exception:
                log.exception("bug while serving a connection")

    listener.setblocking(False)
    async with trio.open_nursery() as nursery:
        while True:
            await trio.lowlevel.wait_readable(listener)
            try:
                nursery.start_soon(serve_and_close, listener.accept()[0])
            except (BlockingIOError, ConnectionError):
                continue
            except OSError as error:  # A lack of descriptors or memory may pass.
                log.error("cannot accept a connection", cause=error.strerror)
                await trio.sleep(0.1)
