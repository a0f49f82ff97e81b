"""The egress relay beside a direct connection, to mocks in a network namespace.

unshare -rn sh -c 'ip link set lo up; python -m tests.bench.egress'
"""

import contextlib
import socketserver
import ssl
import statistics
import subprocess
import tempfile
from pathlib import Path

import trustme

from tests.network import mocks
from tests.support import PYTHON
from tests.support.home import Home

ROUNDS = 7
DOWNLOAD = """
import socket, time
link, buffer, total = socket.create_connection(('localhost', {port})), bytearray(1 << 20), 0
start = time.perf_counter(); link.sendall({opening!r})
while size := link.recv_into(buffer): total += size
total / (time.perf_counter() - start) / 1e6"""
REQUESTS = """
import http.client, os, ssl, statistics, time
trust = ssl.create_default_context(cafile=os.environ['SSL_CERT_FILE'])
link, times = http.client.HTTPSConnection('localhost', {port}, context=trust), []
for _ in range(1000):
    start = time.perf_counter()
    link.request('GET', '/', headers={{'Authorization': 'Bearer ' + os.environ['TOKEN']}})
    link.getresponse().read(); times.append(time.perf_counter() - start)
statistics.median(times) * 1e3"""


class Source(socketserver.BaseRequestHandler):
    def handle(self):
        self.request.recv(999)
        self.request.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % (1 << 30))
        block = bytes(1 << 20)
        for _ in range(1 << 10):
            self.request.sendall(block)


def compare(label, host, code, environment):
    *statements, last = code.split("\n")
    program = [PYTHON, "-c", "\n".join([*statements, f"print({last})"])]
    pairs = [
        (
            float(subprocess.check_output(program, env=environment)),
            host.value("p__evaluate", code=code)["value"],
        )
        for _ in range(ROUNDS)
    ]
    direct, relayed = map(statistics.median, zip(*pairs, strict=True))
    print(f"{label:36} direct {direct:8.2f}  mcpd {relayed:8.2f}")


def main(home, stack):
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("localhost").configure_cert(tls)
    authority.cert_pem.write_to_path(trusted := home.root / "authority.pem")
    source, site = (
        stack.enter_context(serving).server_address[1]
        for serving in (
            mocks.serving(0, Source),
            mocks.serving(0, mocks.Pages, tls=tls, requests=[]),
        )
    )
    secret = {"command": ["echo", "t0ken-0123456789-abcdefghij"], "hosts": [f"localhost:{site}"]}
    home.settings(network={"ca_file": trusted})
    home.puppet(network={"allow": [f"localhost:{source}"]}, secrets={"TOKEN": secret})
    host, environment = home.host(), {"SSL_CERT_FILE": trusted, "TOKEN": secret["command"][1]}

    for label, opening in (
        ("TCP", b"\0"),
        ("plain HTTP", b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n"),
    ):
        compare(f"{label}, MB/s", host, DOWNLOAD.format(port=source, opening=opening), environment)
    compare("HTTPS request with a secret, ms", host, REQUESTS.format(port=site), environment)


with contextlib.ExitStack() as stack:
    root = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    main(stack.enter_context(contextlib.closing(Home(root))), stack)
