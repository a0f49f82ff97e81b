"""Loopback mocks of the services that the servers call. Each checks the credential it is due."""

import json
import re
import socketserver
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple

import trustme

_API_PORT = 8100
_TLS_PORT = 8443
_NEXT_PORT = 3000
_BLENDER_PORT = 9876


class Route(NamedTuple):
    path: str  # This is a pattern.
    body: object
    credential: str = ""
    content_type: str = "application/json"


_PODS = {"name": "pods", "singularName": "pod", "kind": "Pod", "namespaced": True}
_POD = {
    "apiVersion": "v1",
    "kind": "Pod",
    "metadata": {"name": "oven-pod", "creationTimestamp": "2025-03-01T06:00:00Z"},
    "status": {"phase": "Running"},
}
_KUBERNETES = [
    Route("/version", {"major": "1", "minor": "33", "gitVersion": "v1.33.0"}),
    Route("/api", {"kind": "APIVersions", "versions": ["v1"]}),
    Route("/apis", {"apiVersion": "v1", "kind": "APIGroupList", "groups": []}),
    Route("/api/v1", {"groupVersion": "v1", "resources": [{**_PODS, "verbs": ["get", "list"]}]}),
    Route(
        "/api/v1/namespaces/default/pods",
        {"apiVersion": "v1", "kind": "PodList", "items": [_POD]},
        "cluster-token-1",
    ),
]
_IAM_GROUPS = """
<ListGroupsResponse><ListGroupsResult>
  <Groups><member>
    <GroupName>night-shift</GroupName>
    <GroupId>AGPASURVEY0000000000</GroupId>
    <Path>/</Path>
    <Arn>arn:aws:iam::123456789012:group/night-shift</Arn>
    <CreateDate>2025-03-01T06:00:00Z</CreateDate>
  </member></Groups>
  <IsTruncated>false</IsTruncated>
</ListGroupsResult></ListGroupsResponse>
"""
_GITLAB_GROUP = {
    "id": 7,
    "kind": "group",
    **dict.fromkeys(("name", "path", "full_path"), "night-shift"),
    **dict.fromkeys(("parent_id", "avatar_url")),
    **dict.fromkeys(("members_count_with_descendants", "billable_members_count"), 2),
    "web_url": f"http://localhost:{_API_PORT}/groups/night-shift",
    "plan": "free",
    "trial": False,
}
_ORGANIZATION = {"id": "7", "slug": "corner-bakery", "name": "corner-bakery"}
_SENTRY_LINKS = {"organizationUrl": f"http://localhost:{_API_PORT}", "regionUrl": ""}
_COMPONENTS = {
    "name": "bakery",
    "homepage": f"http://localhost:{_API_PORT}",
    "items": [{"name": "order-button", "type": "registry:ui", "description": "Orders a loaf"}],
}
_ROUTES = [
    *_KUBERNETES,
    Route("/", _IAM_GROUPS, "AKIASURVEY0000000000", "text/xml"),
    Route("/menu", "<!doctype html><title>Menu</title><p>Rye bread", content_type="text/html"),
    Route("/components/registry.json", _COMPONENTS),
    Route("/charts", {"success": True, "resultObj": f"http://localhost:{_API_PORT}/pie.png"}),
    Route("/vault/", {"files": ["recipes.md"]}, "vault0123456789abcdef"),
    Route(r"/rest/api/\d/field", []),
    Route(r"/rest/api/\d/issue/BAKE-1/comment", {"comments": []}),
    Route(
        r"/rest/api/\d/issue/BAKE-1",
        {"id": "7", "key": "BAKE-1", "fields": {"summary": "Buy flour"}},
        "jira0123456789abcdef",
    ),
    Route("/api/v4/namespaces", [_GITLAB_GROUP], "glpat-survey0123456789abcd"),
    Route(
        "/api/0/organizations/",
        [{**_ORGANIZATION, "links": _SENTRY_LINKS}],
        "sntryu_survey0123456789",
    ),
    Route("/v1/organizations", [_ORGANIZATION], "sbp_survey0123456789"),
]


class _Handler(BaseHTTPRequestHandler):
    def body(self):
        return self.rfile.read(int(self.headers.get("Content-Length", 0)))

    def reply(self, status, body, content_type="application/json"):
        text = body if isinstance(body, str) else json.dumps(body)
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(text.encode())))
        self.end_headers()
        self.wfile.write(text.encode())


class _Api(_Handler):
    def do_GET(self):
        self.body()
        path = self.path.partition("?")[0]
        route = next((each for each in _ROUTES if re.fullmatch(each.path, path)), None)
        if route is None:
            self.reply(404, {"message": f"the mock has no {path}"})
        elif route.credential not in str(self.headers):
            self.reply(401, {"message": "the mock did not get its credential"})
        else:
            self.reply(200, route.body, route.content_type)

    do_POST = do_GET


class _NextDevServer(_Handler):
    """Next.js has an MCP endpoint of its own while it runs in development."""

    def do_POST(self):
        request = json.loads(self.body())
        if request["method"] == "tools/list":
            result = {"tools": [{"name": "get_errors", "inputSchema": {"type": "object"}}]}
        else:
            result = {"content": [{"type": "text", "text": "The bakery builds cleanly"}]}
        answer = json.dumps({"jsonrpc": "2.0", "id": request.get("id"), "result": result})
        self.reply(200, f"event: message\ndata: {answer}\n\n", "text/event-stream")


class _BlenderAddOn(socketserver.BaseRequestHandler):
    """The add-on hands over a screenshot by writing it to a path that the server names."""

    def handle(self):
        for message in iter(lambda: self.request.recv(1 << 16), b""):
            try:
                answer = {"status": "success", "result": self._result(json.loads(message))}
            except OSError as error:
                answer = {"status": "error", "message": str(error)}
            self.request.sendall(json.dumps(answer).encode())

    def _result(self, command):
        path = command.get("params", {}).get("filepath")
        if path is None:
            return {"name": "CakeScene", "objects": [], "enabled": False, "message": ""}
        Path(path).write_bytes(b"\x89PNG\r\n\x1a\n")
        return {"success": True, "filepath": path, "width": 1, "height": 1}


def start():
    """Serve until the process ends. Return the certificate of the TLS port's CA, as PEM."""
    authority = trustme.CA()
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("localhost", "127.0.0.1").configure_cert(context)
    handlers = {
        _API_PORT: _Api,
        _TLS_PORT: _Api,
        _NEXT_PORT: _NextDevServer,
        _BLENDER_PORT: _BlenderAddOn,
    }
    for port, handler in handlers.items():
        server = ThreadingHTTPServer(("127.0.0.1", port), handler)
        if port == _TLS_PORT:
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
    return authority.cert_pem.bytes()
