"""These tests run servers on the official SDKs as units with a url."""

import contextlib
import socket
import subprocess
import sys

import pytest

from tests.support import CACHE, ERAS, LEGACY, MODERN, SERVERS, eventually, failure_of, text_of

ASKABLE = {"elicitation": {"form": {}}}


@contextlib.contextmanager
def running(*command):
    """Return the process, and the line with which it says that it listens."""
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process, process.stdout.readline().strip()
        finally:
            process.kill()


def hosted(port, transport):
    return running(sys.executable, SERVERS / "hosted.py", port, transport)


@pytest.fixture
def port():
    """The port is bound and not listening, so it refuses connections and stays reserved."""
    with socket.socket() as containing:
        containing.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, True)
        containing.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, True)
        containing.bind(("127.0.0.1", 0))
        yield containing.getsockname()[1]


@pytest.mark.parametrize(
    ("transport", "protocols"), [("http", ["auto", "legacy", "modern"]), ("sse", ["auto"])]
)
def test_clients_of_both_eras_are_asked_and_outlast_a_restart(home, port, transport, protocols):
    for protocol in protocols:
        url = f"http://127.0.0.1:{port}/mcp"
        home.unit(protocol, url=url, protocol=protocol, restart={"burst": 0})

    def use_all(server):
        for unit, client in clients:
            answer = {"action": "accept", "content": {"branch": "main"}}
            [question], result = client.converse("ask", answer)
            assert "Branch?" in question["params"]["message"] and text_of(result) == "main", unit
            assert text_of(client.call("locate", region=" Zürich")) == f" Zürich {server.pid}"

    with hosted(port, transport) as (server, _):
        clients = [
            (unit, home.client(unit, revision=era, capabilities=ASKABLE))
            for unit in protocols
            for era in ERAS
        ]
        use_all(server)
        spoken = {each["revision"] for each in home.status("auto")["instances"]}
        assert spoken == ({LEGACY, MODERN} if transport == "http" else {LEGACY})
        progress = {"progressToken": 1}
        calls = [client.send("tools/call", name="linger", _meta=progress) for _, client in clients]
        for _, client in clients:
            client.expect("progress")
    for (_, client), call in zip(clients, calls, strict=True):
        assert "mcpd has not repeated it" in failure_of(client.result(call))
    eventually(lambda: not any(unit["instances"] for unit in home.status()["units"]))
    assert "was not sent" in failure_of(clients[0][1].call("locate", region="here"))
    with hosted(port, transport) as (server, _):
        use_all(server)


def test_the_typescript_reference_server_asks_clients_of_both_eras(home):
    with running("node", SERVERS / "hosted.mjs", CACHE / "node") as (_, port):
        home.unit("everything", url=f"http://localhost:{port}/mcp")
        for era in ERAS:
            client = home.client("everything", revision=era, capabilities=ASKABLE)
            assert "42" in text_of(client.call("get-sum", a=20, b=22))
            [_], result = client.converse("trigger-elicitation-request", {"action": "decline"})
            assert "declined" in text_of(result)
