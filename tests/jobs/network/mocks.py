"""These are the hosts of the test network."""

import contextlib
import gzip
import http.server
import json
import socket
import socketserver
import ssl
import struct
import threading
import types
from urllib.parse import urlsplit

import trustme

from tests.support.sockets import MaybeTls, tunnel

PUBLIC, PUBLIC_V6 = "93.184.200.1", "2a00:1450:7777::1"
OWN, OWN_V6 = "93.184.200.99", "2a00:1450:7777::99"
PRIVATE, LINK_LOCAL = "10.9.8.7", "169.254.7.7"


class Server(MaybeTls, socketserver.ThreadingTCPServer):
    address_family = socket.AF_INET6
    allow_reuse_address = daemon_threads = True


@contextlib.contextmanager
def serving(port, handler, **attributes):
    with Server(("::", port), handler) as server:
        vars(server).update(attributes)
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server
        server.shutdown()


class Pages(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def answer(self, body, **headers):
        self.send_response(200)
        for name, value in ({"Content-Length": len(body)} | headers).items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        headers = {name.lower(): value for name, value in self.headers.items()}
        request = {"path": self.path, "headers": headers, "port": self.client_address[1]}
        self.server.requests.append(request | {"body": body})
        echo = json.dumps(request).encode()
        match urlsplit(self.path).path.split("/")[1:]:
            case ["echo"]:
                self.answer(echo, X_Echo=headers.get("authorization", ""))
            case ["gzip"]:
                self.answer(gzip.compress(echo), Content_Encoding="gzip")
            case ["cut"]:
                self.answer(gzip.compress(echo)[:-20], Content_Encoding="gzip")
            case ["brotli"]:
                self.answer(echo, Content_Encoding="br")
            case ["bytes", count]:
                self.answer(bytes(int(count)))
            case ["drip"]:  # Each chunk has one byte, and the test says when the body ends.
                self.wfile.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n")
                self.wfile.write(b"".join(b"1\r\n%c\r\n" % byte for byte in echo + b"\n"))
                self.server.may_end.wait(30)
                self.wfile.write(b"0\r\n\r\n")
            case ["socket"]:
                self.wfile.write(b"HTTP/1.1 101 OK\r\nConnection: upgrade\r\nUpgrade: line\r\n\r\n")
                self.wfile.write(self.rfile.readline() + echo + b"\n")
                self.close_connection = True
            case ["repo.git", "info", "refs"]:
                self.answer(b"1" * 40 + b"\trefs/heads/trunk\n")
            case ["repo.git", "HEAD"]:
                self.answer(b"ref: refs/heads/trunk\n")
            case ["repos", *_]:
                self.answer(
                    json.dumps({"title": "a mock issue"}).encode(), Content_Type="application/json"
                )
            case _:
                self.answer(b"<title>Mock</title>hello", Content_Type="text/html")

    do_POST = do_GET


@contextlib.contextmanager
def website(folder, names):
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert(*names).configure_cert(tls)
    authority.cert_pem.write_to_path(folder / "authority.pem")
    shared = {"requests": [], "may_end": threading.Event()}
    with contextlib.ExitStack() as stack:
        for port in 80, 443, 8080, 8081:
            stack.enter_context(serving(port, Pages, tls=tls if port == 443 else None, **shared))
        yield types.SimpleNamespace(authority=folder / "authority.pem", **shared)


class Postgres(socketserver.StreamRequestHandler):
    """This speaks enough of the protocol to accept a driver and tell it the version."""

    def send(self, kind, body):
        self.wfile.write(kind + struct.pack("!I", len(body) + 4) + body)

    def handle(self):
        while len(self.rfile.read(struct.unpack("!I", self.rfile.read(4))[0] - 4)) == 4:
            self.wfile.write(b"N")  # The mock refuses encryption.
        self.send(b"R", bytes(4))
        self.send(b"S", b"server_version\x0016.4\0")
        self.send(b"Z", b"I")
        self.rfile.read()


class Greeter(socketserver.StreamRequestHandler):
    """This speaks first, and answers only when the client has closed its half."""

    def handle(self):
        self.wfile.write(b"welcome\n")
        self.wfile.write(self.rfile.read().upper())


class Proxy(socketserver.StreamRequestHandler):
    """This sends every tunnel to the website, whatever host it names."""

    def handle(self):
        self.server.heads.append(b"".join(iter(self.rfile.readline, b"\r\n")).decode())
        tunnel(self.request, (PUBLIC, 443))
