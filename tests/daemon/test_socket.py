"""The unix socket, and clients that misbehave on it."""

import json
import os
import socket

import pytest
import trio

from mcpd.daemon import unix
from tests.support import ERAS, envelope, eventually, value_of

CALL = b'{"jsonrpc":"2.0","id":7,"method":"tools/call","params":{"name":"p__echo",%b}}'
HIDDEN = b'{"jsonrpc":"2.0","id":8,"method":"tools/call","params":{"name":"crash"}}'


@pytest.fixture
def plain(home, monkeypatch):
    """A connection with no shim in between."""
    home.status()
    monkeypatch.chdir(home.mcpd)
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect("mcpd.sock")
        yield connection


def call(ident, tool, **arguments):
    params = {"name": tool, "arguments": arguments, "_meta": envelope()}
    message = {"jsonrpc": "2.0", "id": ident, "method": "tools/call", "params": params}
    return json.dumps(message).encode() + b"\n"


@pytest.fixture(autouse=True)
def unit(home):
    home.puppet(share="all")


def test_plain_mcp_lines_work(plain):
    plain.sendall(call(1, "p__echo", a=1))
    assert value_of(json.loads(plain.makefile().readline())["result"]) == {"a": 1}


async def test_another_user_is_not_served(monkeypatch):
    other = os.getuid() + 1
    monkeypatch.setattr(os, "getuid", lambda: other)
    ours, theirs = socket.socketpair()
    with ours, theirs, trio.fail_after(5):
        await unix.serve_connection(None, ours)  # any use of the daemon would raise


def test_a_client_cannot_send_control_requests(home):
    client = home.connect()
    assert "error" in client.response(client.send("mcpd/shutdown"))
    assert client.initialize().error("mcpd/stop", unit="p")["code"] == -32601


BAD = {
    "broken JSON": (CALL % b'"arguments":{', -32700, 7),
    "no JSON": (b"hello", -32700, None),
    "invalid UTF-8": (CALL % b'"arguments":{"a":"\xff"}', -32700, 7),
    "deep nesting": (CALL % (b'"arguments":' + b"[" * 10**6 + b"]" * 10**6), -32700, 7),
    "an oversized line": (CALL % (b'"arguments":"' + b"x" * (65 << 20) + b'"'), -32600, 7),
    "a repeated name": (CALL % b'"name":"p__crash"', -32600, 7),
    "a repeated escaped name": (CALL % b'"n\\u0061me":"p__crash"', -32600, 7),
    "a repeated method": (b'{"jsonrpc":"2.0","id":7,"method":"ping","method":"ping"}', -32600, 7),
    "a message after a CR": (CALL % b'"a":1' + b"\r" + HIDDEN, -32700, 7),
    "a null id": (b'{"jsonrpc":"2.0","id":null,"method":"ping"}', -32600, None),
    "no version": (b'{"id":7,"method":"ping"}', -32600, 7),
    "a list of params": (b'{"jsonrpc":"2.0","id":7,"method":"ping","params":[]}', -32600, 7),
    "no name": (b'{"jsonrpc":"2.0","id":7,"method":"tools/call"}', -32602, 7),
    "an unknown method": (b'{"jsonrpc":"2.0","id":7,"method":"x/y"}', -32601, 7),
}


def test_bad_input_gets_the_right_error_and_disturbs_nobody(home):
    client, bystander = home.client(), home.client()
    held = bystander.begin("p__hold")
    for kind, (line, code, ident) in BAD.items():
        client.write(line + b"\n")
        answer = client.take(lambda message: True)
        assert (answer["error"]["code"], answer["id"]) == (code, ident), kind
    assert client.value("p__release") and value_of(bystander.result(held)) == {}
    assert len(client.value("p__received", method="tools/call")) == 3


def test_an_oversized_line_is_refused_on_the_socket_too(plain):
    plain.sendall(BAD["an oversized line"][0] + b"\n" + call(8, "p__echo"))
    replies = plain.makefile()
    assert "64 MiB" in json.loads(replies.readline())["error"]["message"]
    assert json.loads(replies.readline())["id"] == 8


def test_a_message_hidden_between_two_crs_never_becomes_a_line(home):
    split = "import io; sys.stdin = type('', (), {'buffer': io.TextIOWrapper(sys.stdin.buffer)})"
    home.puppet(options={"at_start": split})  # universal newlines, as in the Python SDK
    client = home.client()
    client.write(CALL % (b'"arguments":{"a":\r' + HIDDEN + b"\r}") + b"\n")
    assert value_of(client.result(7)) == {"a": json.loads(HIDDEN)}


def test_a_reused_id_is_refused_and_the_first_request_stands(home):
    client = home.client()
    for tool in "p__hold", "p__crash":
        client.send("tools/call", "same", name=tool, arguments={})
    assert client.response("same")["error"]["code"] == -32600
    client.call("p__release")
    assert value_of(client.result("same")) == {}


@pytest.mark.parametrize("era", ERAS)
def test_large_messages_pass_both_ways(home, era):
    text = 'é"\n' * 10**6
    assert home.client(revision=era).value("p__echo", text=text) == {"text": text}


def test_a_client_that_stops_reading_stalls_no_shared_server_and_is_dropped(home, plain):
    client = home.client()
    plain.sendall(b"".join(call(n, "p__evaluate", code="'x' * 10**7") for n in range(30)))
    eventually(lambda: len(client.value("p__received", method="tools/call")) > 30)
    eventually(lambda: home.status()["daemon"]["hosts"] == 1)
    assert client.value("p__echo") == {}
