"""Accepts HTTP connections up to a limit, and drives their timeouts."""

import contextlib
import socket

import trio

from mcpd.config.settings import Http
from mcpd.daemon.accepting import accept_forever
from mcpd.daemon.http.access import AccessControl
from mcpd.daemon.http.connection import HttpConnection
from mcpd.daemon.http.endpoint import Endpoint
from mcpd.daemon.http.peer_identity import PeerIdentity
from mcpd.daemon.tokens import BearerTokens
from mcpd.loader.reloader import Reloader
from mcpd.router.router import Router

MAX_CONNECTIONS = 512

_FULL = b"HTTP/1.1 503 Service Unavailable\r\ncontent-length: 0\r\nconnection: close\r\n\r\n"


class HttpServer:
    def __init__(
        self, router: Router, reloader: Reloader, settings: Http, host: str, port: int
    ) -> None:
        tokens = None if settings.auth == "same-user" else BearerTokens(router.registry.paths)
        self._endpoint = Endpoint(
            router, reloader, AccessControl(host, port, tokens), settings.session_timeout
        )
        self._connections: set[HttpConnection] = set()
        self._in_use = trio.Event()

    async def run(self, listener: socket.socket, scope: trio.CancelScope) -> None:
        with listener, scope, contextlib.closing(self._endpoint):
            await trio.lowlevel.checkpoint()  # The settings may have changed again already.
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._tick_while_in_use)
                await accept_forever(listener, self._serve)

    async def _serve(self, accepted: socket.socket) -> None:
        if len(self._connections) >= MAX_CONNECTIONS:
            with contextlib.suppress(OSError):
                accepted.send(_FULL)
            return
        accepted.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        peer = PeerIdentity(accepted)
        connection = HttpConnection(accepted, lambda exchange: self._endpoint.admit(exchange, peer))
        self._connections.add(connection)
        self._in_use.set()
        try:
            await connection.run()
        finally:
            self._connections.remove(connection)

    async def _tick_while_in_use(self) -> None:
        while True:
            await self._in_use.wait()
            while self._connections or self._endpoint.has_clients:
                await trio.sleep(1)
                self._endpoint.tick()
                for connection in list(self._connections):
                    connection.tick()
            self._in_use = trio.Event()
