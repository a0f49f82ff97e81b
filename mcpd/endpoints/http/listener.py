"""Listens where the settings say, for as long as they say so."""

import contextlib
import socket

import structlog
import trio

from mcpd.config.settings import Http, loopback_address
from mcpd.endpoints.accepting import accept_forever
from mcpd.endpoints.http.connection import Connection
from mcpd.endpoints.http.endpoint import Endpoint
from mcpd.endpoints.http.guard import Guard
from mcpd.endpoints.http.neighbour import Neighbour
from mcpd.endpoints.tokens import Tokens
from mcpd.router.router import Router

MAX_CONNECTIONS = 512

_FULL = b"HTTP/1.1 503 Service Unavailable\r\ncontent-length: 0\r\nconnection: close\r\n\r\n"

log = structlog.get_logger()


class Listener:
    def __init__(self, router: Router, nursery: trio.Nursery) -> None:
        self.url: str | None = None
        self.problem: str | None = None
        self._router = router
        self._nursery = nursery
        self._settings: Http | None = None
        self._socket: socket.socket | None = None
        self._scope = trio.CancelScope()

    def apply(self, settings: Http | None) -> None:
        """A change ends every HTTP connection and session."""
        if settings == self._settings and not self.problem:
            return
        self._scope.cancel()
        if self._socket:  # now, not when its task wakes, since the same port may be wanted again
            trio.lowlevel.notify_closing(self._socket)
            self._socket.close()
        self._settings, self._socket, self.url, self.problem = settings, None, None, None
        self._router.registry.own_ports = set()
        if settings is None:
            return
        address = loopback_address(settings.listen)
        is_v6 = ":" in address.host
        try:
            family = socket.AF_INET6 if is_v6 else socket.AF_INET
            self._socket = socket.create_server(address, family=family, backlog=MAX_CONNECTIONS)
        except OSError as error:
            self.problem = f"cannot listen on {settings.listen}: {error.strerror}"
            log.error("no HTTP", cause=self.problem)
            return
        port = self._socket.getsockname()[1]
        self._router.registry.own_ports = {port}
        self.url = f"http://{f'[{address.host}]' if is_v6 else address.host}:{port}/mcp"
        tokens = Tokens(self._router.registry.places.tokens) if settings.auth == "token" else None
        endpoint = Endpoint(
            self._router, Guard(address.host, port, tokens), settings.session_timeout
        )
        self._scope = trio.CancelScope()
        server = _Server(endpoint, asks_kernel=tokens is None)
        self._nursery.start_soon(server.run, self._socket, self._scope)


class _Server:
    def __init__(self, endpoint: Endpoint, *, asks_kernel: bool) -> None:
        self._endpoint = endpoint
        self._asks_kernel = asks_kernel
        self._connections: set[Connection] = set()
        self._in_use = trio.Event()

    async def run(self, listener: socket.socket, scope: trio.CancelScope) -> None:
        with listener, scope, contextlib.closing(self._endpoint):
            await trio.lowlevel.checkpoint()  # the settings may have changed again already
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._tick_while_in_use)
                await accept_forever(listener, self._serve)

    async def _serve(self, accepted: socket.socket) -> None:
        if len(self._connections) >= MAX_CONNECTIONS:
            with contextlib.suppress(OSError):
                accepted.send(_FULL)
            return
        accepted.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        neighbour = Neighbour(accepted) if self._asks_kernel else None
        connection = Connection(
            accepted, lambda exchange: self._endpoint.admit(exchange, neighbour)
        )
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
