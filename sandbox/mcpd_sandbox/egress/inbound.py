"""This module forwards a port of this machine to the same port on a sandbox's loopback."""

import contextlib
import socket
from collections.abc import Sequence

import trio

from mcpd_sandbox.egress.namespace import Namespace
from mcpd_sandbox.egress.streams import pump


async def forward(
    listeners: Sequence[trio.SocketListener], namespace: Namespace, port: int
) -> None:
    """Serve until cancelled."""

    async def serve(outer: trio.SocketStream) -> None:
        for family, address in (socket.AF_INET, "127.0.0.1"), (socket.AF_INET6, "::1"):
            [made] = await namespace.sockets([str(family.value)])
            with contextlib.suppress(OSError):
                if made:
                    with trio.socket.from_stdlib_socket(made) as inner:
                        await inner.connect((address, port))
                        await _join(trio.SocketStream(inner), outer)
                    return

    await trio.serve_listeners(serve, list(listeners))


async def _join(one: trio.SocketStream, other: trio.SocketStream) -> None:
    try:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(pump, one, other)
            nursery.start_soon(pump, other, one)
    except* trio.BrokenResourceError:
        pass
