"""This is a client for the daemon's HTTP endpoint."""

import http.client
import json
import socket
from urllib.parse import urlsplit

from tests.support import LEGACY, MODERN, WAIT_TIMEOUT, envelope, value_of

HELLO = {"protocolVersion": LEGACY, "capabilities": {"elicitation": {}}}


class HttpClient:
    def __init__(self, home, path="/mcp", token=None):
        self.address = urlsplit(home.status()["daemon"]["http"]).netloc
        self.path = path
        self.headers = {"content-type": "application/json"}
        self.headers["accept"] = "application/json, text/event-stream"
        if token:
            self.headers["authorization"] = f"Bearer {token}"

    def open(self, verb="POST", body=None, headers=None):
        connection = http.client.HTTPConnection(self.address, timeout=WAIT_TIMEOUT)
        connection.request(verb, self.path, body, self.headers | (headers or {}))
        return connection

    def post(self, headers=None, **message):
        body = json.dumps({"jsonrpc": "2.0", "id": 1} | message)
        return self.open(body=body, headers=headers).getresponse()

    def legacy(self, tool, **params):
        return self.post(method="tools/call", params={"name": tool} | params)

    def begin_modern(self, tool, headers=None, **arguments):
        params = {"name": tool, "arguments": arguments, "_meta": envelope()}
        mirrored = {"mcp-protocol-version": MODERN, "mcp-method": "tools/call", "mcp-name": tool}
        body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params})
        return self.open(body=body, headers=mirrored | (headers or {}))

    def modern(self, tool, headers=None, **arguments):
        return self.begin_modern(tool, headers, **arguments).getresponse()

    def start_session(self):
        opened = self.post(method="initialize", params=HELLO)
        self.headers["mcp-session-id"] = opened.headers["mcp-session-id"]
        return self

    def socket(self):
        host, _, port = self.address.partition(":")
        connection = socket.socket()
        connection.settimeout(WAIT_TIMEOUT)
        connection.connect((host, int(port)))  # getaddrinfo can wait for other tests' namespaces.
        return connection


def events(response):
    assert response.headers["content-type"] == "text/event-stream"
    return (json.loads(line[5:]) for line in response if line.startswith(b"data:"))


def value(response):
    return value_of(json.load(response)["result"])
