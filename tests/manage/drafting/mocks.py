"""An MCP Registry on loopback, by version 0.1 of the API, and entries for it."""

import contextlib
import http.server
import json
import threading
from urllib.parse import parse_qsl, unquote, urlsplit

from mcpd.confine.writers import Writers
from mcpd.manage.drafting.launch import Origin

OFFICIAL = "io.modelcontextprotocol.registry/official"


def origin_at(user, folder, **keys):
    """Return an origin on a machine where no server has had a write grant."""
    return Origin(user, folder, Writers(user, frozenset()), **keys)


def server(name="io.github.ada/weather-mcp", version="1.0.0", **keys):
    return {"name": name, "description": "Tells the weather", "version": version} | keys


def package(kind="npm", identifier="@ada/weather", version="1.0.0", **keys):
    transport = {"transport": {"type": "stdio"}}
    return {"registryType": kind, "identifier": identifier, "version": version} | transport | keys


def remote(url="https://weather.example/mcp", **keys):
    return {"type": "streamable-http", "url": url} | keys


class McpRegistry(http.server.ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.tls = None  # with a context, it is also a proxy whose tunnels lead to itself
        self.tunnels = []
        self.entries = []
        self.requests = []
        self.faults = {}  # the status and body to answer with, by the number of the request
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def publish(self, server, **standing):
        for each in self.entries:
            each["_meta"][OFFICIAL]["isLatest"] &= each["server"]["name"] != server["name"]
        standing = {"status": "active", "publishedAt": "2026-01-01T00:00:00Z"} | standing
        self.entries.append({"server": server, "_meta": {OFFICIAL: standing | {"isLatest": True}}})

    def answer(self, target):
        url = urlsplit(target)
        match [unquote(step) for step in url.path.split("/")]:
            case ["", "v0.1", "servers"]:
                return self._page(**dict(parse_qsl(url.query)))
            case ["", "v0.1", "servers", name, "versions", version]:
                for each in self._at(version):
                    if each["server"]["name"] == name:
                        return 200, each
        return 404, {"title": "Not Found", "status": 404, "detail": "Server not found"}

    def _at(self, version):
        if version == "latest":
            return [each for each in self.entries if each["_meta"][OFFICIAL]["isLatest"]]
        return [each for each in self.entries if version in (None, each["server"]["version"])]

    def _page(self, search="", version=None, cursor=None, limit="30"):
        if not 1 <= int(limit) <= 100:
            return 422, {"status": 422, "detail": "validation failed"}
        found = [e for e in self._at(version) if search.lower() in e["server"]["name"].lower()]
        cursors = ["{name}:{version}".format(**each["server"]) for each in found]
        start = cursors.index(cursor) + 1 if cursor else 0
        page = found[start : start + int(limit)]
        metadata = {"count": len(page)}
        if len(page) == int(limit):  # so the last page may be empty
            metadata["nextCursor"] = cursors[start + len(page) - 1]
        return 200, {"servers": page, "metadata": metadata}


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_CONNECT(self):
        self.server.tunnels.append((self.path, self.headers["Proxy-Authorization"]))
        self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n")
        with (
            contextlib.suppress(OSError),
            self.server.tls.wrap_socket(self.request.dup(), server_side=True) as inner,
        ):
            _Handler(inner, self.client_address, self.server)

    def do_GET(self):
        registry = self.server
        registry.requests.append(self.path)
        status, body = registry.faults.get(len(registry.requests)) or registry.answer(self.path)
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        if 300 <= status < 400:
            self.send_header("Location", self.path)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
