"""Opens and closes the HTTP port as the settings change."""

import socket

import structlog
import trio

from mcpd.config.settings import Http, loopback_address
from mcpd.loader.reloader import Reloader
from mcpd.router.router import Router

log = structlog.get_logger()


class HttpListener:
    def __init__(self, router: Router, reloader: Reloader, nursery: trio.Nursery) -> None:
        self.url: str | None = None
        self.problem: str | None = None
        self._router = router
        self._reloader = reloader
        self._nursery = nursery
        self._settings: Http | None = None
        self._socket: socket.socket | None = None
        self._scope = trio.CancelScope()

    def apply(self, settings: Http | None) -> None:
        """A change ends every HTTP connection and session."""
        if settings == self._settings and not self.problem:
            return
        self._scope.cancel()
        if self._socket:  # It is closed at once, because the same port may be wanted again.
            trio.lowlevel.notify_closing(self._socket)
            self._socket.close()
        self._settings = settings
        self._socket = self.url = self.problem = None
        self._router.registry.own_ports = set()
        if settings is None:
            return
        # This is imported late, because most daemons never serve HTTP.
        from mcpd.daemon.http.server import MAX_CONNECTIONS, HttpServer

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
        host = f"[{address.host}]" if is_v6 else address.host
        self.url = f"http://{host}:{port}/mcp"
        self._scope = trio.CancelScope()
        server = HttpServer(self._router, self._reloader, settings, host, port)
        self._nursery.start_soon(server.run, self._socket, self._scope)
