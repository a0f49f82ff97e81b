"""One proxy on loopback terminates TLS, and answers for every service that a preset calls."""

import contextlib
import http.server
import json
import ssl
from typing import NamedTuple

import trustme

# Each local server has a call, and the host and header that must then get the key.
CALLS = {
    "brave-search": (
        "brave_web_search",
        {"query": "q"},
        "api.search.brave.com",
        "x-subscription-token",
    ),
    "context7": (
        "resolve-library-id",
        {"query": "q", "libraryName": "trio"},
        "context7.com",
        "authorization",
    ),
    "figma": ("get_figma_data", {"fileKey": "abc"}, "api.figma.com", "x-figma-token"),
    "firecrawl": (
        "firecrawl_scrape",
        {"url": "https://example.org"},
        "api.firecrawl.dev",
        "authorization",
    ),
    "tavily": ("tavily_search", {"query": "q"}, "api.tavily.com", "authorization"),
}
# Each hosted server that takes a key has its host, path and header, from its maker's docs.
HOSTED = {
    "github": ("api.githubcopilot.com", "/mcp/", "authorization"),
    "google-maps": ("mapstools.googleapis.com", "/mcp", "x-goog-api-key"),
    "slack": ("mcp.slack.com", "/mcp", "authorization"),
}
_RESULTS = {
    "initialize": {
        "protocolVersion": "2025-11-25",
        "capabilities": {"tools": {}},
        "serverInfo": {"name": "mock", "version": "1"},
    },
    "tools/list": {"tools": [{"name": "hosted", "inputSchema": {"type": "object"}}]},
    "tools/call": {"content": [{"type": "text", "text": "answered"}]},
}


class Request(NamedTuple):
    host: str
    path: str
    headers: dict
    body: bytes


class Services(http.server.ThreadingHTTPServer):
    def __init__(self, authority_file):
        super().__init__(("127.0.0.1", 0), _Tunnel)
        self.authority = trustme.CA()
        self.authority.cert_pem.write_to_path(authority_file)
        self.requests = []
        self.pages = {}  # The keys are a host and a path.
        proxy = f"http://127.0.0.1:{self.server_port}"
        self.settings = {"proxy": proxy, "no_proxy": [], "ca_file": authority_file}


class _Quiet(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass


class _Tunnel(_Quiet):
    def do_CONNECT(self):
        host = self.path.rpartition(":")[0]
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.server.authority.issue_cert(host).configure_cert(tls)
        self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
        self.close_connection = True
        with contextlib.suppress(OSError), tls.wrap_socket(self.request, server_side=True) as inner:
            _Service(inner, (host, 443), self.server)


class _Service(_Quiet):
    def do_GET(self):
        host, path = self.client_address[0], self.path.partition("?")[0]
        headers = {name.lower(): value for name, value in self.headers.items()}
        body = self.rfile.read(int(headers.get("content-length", 0)))
        self.server.requests.append(Request(host, self.path, headers, body))
        if host == "mcp.notion.com":
            self.answer(401, b"", ("WWW-Authenticate", "Bearer"))
        elif any((host, path) == each[:2] for each in HOSTED.values()):
            self.answer_as_mcp(body)
        else:
            self.answer(200, self.server.pages.get((host, path), b"{}"))

    do_POST = do_DELETE = do_GET

    def answer_as_mcp(self, body):
        if not body:
            return self.answer(405, b"")
        message = json.loads(body)
        if "id" not in message:
            return self.answer(202, b"")
        reply = {"jsonrpc": "2.0", "id": message["id"]}
        if message["method"] in _RESULTS:
            reply["result"] = _RESULTS[message["method"]]
        else:
            reply["error"] = {"code": -32601, "message": "Method not found"}
        return self.answer(200, json.dumps(reply).encode())

    def answer(self, status, body, *headers):
        self.send_response(status)
        for header in ("Content-Type", "application/json"), ("Content-Length", len(body)), *headers:
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body)
