"""This runs the same program inside a sandbox and outside it, against mocks on loopback."""

import contextlib
import socketserver
import ssl
import subprocess

import trustme

from tests.jobs.bench import links, tables
from tests.jobs.bench.rounds import afresh
from tests.jobs.network import mocks
from tests.support import PYTHON

ROUNDS = 3
TOKEN = "t0ken-0123456789-abcdefghij"
HTTPS = "HTTPS request with a secret, ms"
DOWNLOAD = """
import socket, time
link, buffer, total = socket.create_connection(('localhost', {port})), bytearray(1 << 20), 0
start = time.perf_counter(); link.sendall({opening!r})
while size := link.recv_into(buffer): total += size
assert total > 1 << 30
total / (time.perf_counter() - start) / 1e6"""
REQUESTS = """
import http.client, os, ssl, statistics, time
trust = ssl.create_default_context(cafile=os.environ['SSL_CERT_FILE'])
link, times = http.client.HTTPSConnection('localhost', {port}, context=trust), []
for _ in range(500):
    start = time.perf_counter()
    link.request('GET', '/', headers={{'Authorization': 'Bearer ' + os.environ['TOKEN']}})
    assert link.getresponse().read().endswith(b'hello')
    times.append(time.perf_counter() - start)
statistics.median(times) * 1e3"""


class Source(socketserver.BaseRequestHandler):
    def handle(self):
        self.request.recv(999)
        self.request.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % (1 << 30))
        block = bytes(1 << 20)
        for _ in range(1 << 10):
            self.request.sendall(block)


@contextlib.contextmanager
def mocked(home):
    """Add a unit "p" that may reach two mocks. Yields the client's code for each measure."""
    authority, tls, requests = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), []
    authority.issue_cert("localhost").configure_cert(tls)
    authority.cert_pem.write_to_path(trusted := home.root / "authority.pem")
    with (
        mocks.serving(0, Source) as downloads,
        mocks.serving(0, mocks.Pages, tls=tls, requests=requests) as pages,
    ):
        source, site = downloads.server_address[1], pages.server_address[1]
        secret = {"command": ["echo", TOKEN], "hosts": [f"localhost:{site}"]}
        home.settings(network={"ca_file": trusted})
        home.puppet(network={"allow": [f"localhost:{source}"]}, secrets={"TOKEN": secret})
        get = b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n"
        yield {
            "1 GiB as TCP, MB/s": DOWNLOAD.format(port=source, opening=b"\0"),
            "1 GiB as plain HTTP, MB/s": DOWNLOAD.format(port=source, opening=get),
            HTTPS: REQUESTS.format(port=site),
        }
    assert {each["headers"]["authorization"] for each in requests} == {f"Bearer {TOKEN}"}


def run(bench):
    def outside(code):
        *statements, last = code.split("\n")
        program = [PYTHON, "-c", "\n".join([*statements, f"print({last})"])]
        environment = {"SSL_CERT_FILE": home.root / "authority.pem", "TOKEN": TOKEN}
        return float(subprocess.check_output(program, env=environment))

    def inside(code):
        return client.value("p__evaluate", code=code)["value"]

    def probe(evaluate):
        return {measure: evaluate(code) for measure, code in programs.items()}

    with links.scratch() as home, mocked(home) as programs:
        client = home.client()
        tables.beside(
            bench.medians({"direct": afresh(probe, outside), "mcpd": afresh(probe, inside)})
        )
