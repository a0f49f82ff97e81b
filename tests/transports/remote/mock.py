"""This hosted server is its own OAuth issuer, and a test can make it misbehave."""

import base64
import contextlib
import hashlib
import http.server
import json
import secrets
import threading
from typing import NamedTuple
from urllib.parse import parse_qsl, urlencode, urlsplit

from tests.support import LEGACY, WAIT_TIMEOUT
from tests.support.sockets import MaybeTls


class Seen(NamedTuple):
    verb: str
    path: str
    headers: dict
    fields: dict  # These come from the query, the form or the JSON body.


class Mock(MaybeTls, http.server.ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), Handler)
        self.tls = tls
        self.origin = f"http://127.0.0.1:{self.server_port}"
        self.seen = []
        # A path or MCP method maps to a function that answers in the mock's place.
        self.routes = {}
        self.sessions = set()
        self.tokens = None  # If it wants a sign-in, this maps each access token to its scopes.
        self.refresh_tokens = {}
        self.codes = {}
        self.lifetime = 3600
        self.resource_metadata = {}
        self.issuer_metadata = {}
        self.over = threading.Event()

    @property
    def url(self):
        return f"{self.origin}/mcp"

    def asked(self, what):
        """Return the requests for this path, MCP method or grant type."""
        return [
            each
            for each in self.seen
            if what in (each.path, each.fields.get("method"), each.fields.get("grant_type"))
        ]

    def shutdown(self):
        self.over.set()
        super().shutdown()


@contextlib.contextmanager
def serving(server):
    with server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def answer(self, status, body=None, **headers):
        content = b"" if body is None else json.dumps(body, indent=1).encode()
        self.begin(status, Content_Type="application/json", Content_Length=len(content), **headers)
        self.wfile.write(content)

    def begin(self, status, **headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()

    def events(self, text):
        self.begin(200, Content_Type="text/event-stream", Connection="close")
        self.wfile.write(text.encode())

    def reply(self, result, **headers):
        self.answer(200, {"jsonrpc": "2.0", "id": self.fields["id"], "result": result}, **headers)

    def hang(self):
        self.server.over.wait(WAIT_TIMEOUT)

    def hang_up(self):
        self.close_connection = True

    def do_GET(self):
        mock, target = self.server, urlsplit(self.path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        self.fields = json.loads(body) if body[:1] == "{" else dict(parse_qsl(body or target.query))
        headers = {name.lower(): value for name, value in self.headers.items()}
        mock.seen.append(Seen(self.command, target.path, headers, self.fields))
        own = {
            "/mcp": Handler.serve,
            "/.well-known/oauth-protected-resource/mcp": Handler.describe_resource,
            "/.well-known/oauth-authorization-server": Handler.describe_issuer,
            "/register": lambda it: it.answer(201, {"client_id": "registered"}),
            "/authorize": Handler.authorize,
            "/token": Handler.issue,
            "/revoke": lambda it: it.answer(200),
        }
        (own | mock.routes).get(target.path, lambda it: it.answer(404))(self)

    do_POST = do_DELETE = do_GET

    def serve(self):
        mock, method = self.server, self.fields.get("method")
        token = self.headers.get("Authorization", "").removeprefix("Bearer ")
        if mock.tokens is not None and token not in mock.tokens:
            self.answer(401, WWW_Authenticate='Bearer scope="read"')
        elif route := mock.routes.get(method or self.command):
            route(self)
        elif method == "initialize":
            mock.sessions.add(session := secrets.token_hex())
            capabilities, info = {"tools": {}}, {"name": "mock", "version": "1"}
            greeting = {"protocolVersion": LEGACY, "capabilities": capabilities, "serverInfo": info}
            self.reply(greeting, Mcp_Session_Id=session)
        elif self.headers["Mcp-Session-Id"] not in mock.sessions:
            self.answer(404 if "Mcp-Session-Id" in self.headers else 400)
        elif self.command != "POST":
            self.answer(405)
        elif method == "tools/list":
            self.reply({"tools": [{"name": "echo", "inputSchema": {"type": "object"}}]})
        elif method == "tools/call":
            self.echo()
        elif method and "id" in self.fields:
            self.reply({})
        else:
            self.answer(202)

    def echo(self):
        text = json.dumps({"path": self.path, "headers": dict(self.headers)})
        self.reply({"content": [{"type": "text", "text": text}]})

    def describe_resource(self):
        mock = self.server
        described = {"resource": mock.url, "authorization_servers": [mock.origin]}
        self.answer(200, described | mock.resource_metadata)

    def describe_issuer(self):
        origin = self.server.origin
        described = {
            "issuer": origin,
            "authorization_endpoint": f"{origin}/authorize",
            "token_endpoint": f"{origin}/token",
            "registration_endpoint": f"{origin}/register",
            "revocation_endpoint": f"{origin}/revoke",
            "code_challenge_methods_supported": ["S256"],
        }
        self.answer(200, described | self.server.issuer_metadata)

    def authorize(self):
        self.server.codes[code := secrets.token_hex()] = self.fields
        query = urlencode({"code": code, "state": self.fields["state"]})
        self.answer(302, Location=f"{self.fields['redirect_uri']}?{query}")

    def issue(self):
        """Codes and refresh tokens work once."""
        mock, form = self.server, self.fields
        if form["grant_type"] == "refresh_token":
            asked = mock.refresh_tokens.pop(form["refresh_token"], None)
        else:
            asked = mock.codes.pop(form["code"])
            proof = base64.urlsafe_b64encode(
                hashlib.sha256(form["code_verifier"].encode()).digest()
            )
            asked = asked if proof.decode().rstrip("=") == asked["code_challenge"] else None
        if asked is None or form["resource"] != mock.url:
            self.answer(400, {"error": "invalid_grant"})
            return
        access, refresh = secrets.token_hex(), secrets.token_hex()
        mock.tokens[access], mock.refresh_tokens[refresh] = asked["scope"].split(), asked
        tokens = {"access_token": access, "refresh_token": refresh, "token_type": "bearer"}
        self.answer(200, tokens | {"expires_in": mock.lifetime})
