"""Streamable HTTP."""

import contextlib
import json
import os

import pytest

from tests.support import LEGACY, MODERN, eventually, value_of
from tests.support.http import HttpClient, events, value


@pytest.fixture
def web(home):
    home.puppet()
    home.settings(http={"listen": "127.0.0.1:0", "auth": "same-user"})
    return HttpClient(home)


def test_http_is_off_by_default(home):
    assert home.status()["daemon"]["http"] is None
    assert home.daemon().net_connections("inet") == []


def test_a_token_opens_its_own_view_until_it_is_revoked(home):
    home.puppet()
    home.settings(http={"listen": "127.0.0.1:0"}, profiles={"none": {"units": []}})
    token = json.loads(home.run("token", "create", "ide", "--unit", "p", "--json"))["token"]
    assert "ide" in home.run("token", "list") and token not in home.run("token", "list")
    assert not any(token.encode() in f.read_bytes() for f in home.mcpd.rglob("*") if f.is_file())

    for wrong in None, token[:-1]:
        assert HttpClient(home, "/mcp/units/p", wrong).modern("echo").status == 401
    for path in "/mcp", "/mcp/profiles/none", f"/mcp/units/p?workspace={home.root}":
        assert HttpClient(home, path, token).modern("echo").status == 403
    web = HttpClient(home, "/mcp/units/p", token).start_session()
    assert value(web.legacy("echo")) == {}
    home.run("token", "revoke", "ide")
    assert web.legacy("echo").status == 401
    eventually(lambda: not home.pids("p"))


@pytest.mark.parametrize("server", [LEGACY, MODERN])
def test_tokens_share_neither_sessions_nor_servers(home, server):
    home.puppet(revision=server)
    home.settings(http={"listen": "127.0.0.1:0"})
    tokens = [json.loads(home.run("token", "create", name, "--json"))["token"] for name in "ab"]
    one, other = (HttpClient(home, token=token) for token in tokens)
    assert (
        value(one.modern("p__pid")) == value(one.modern("p__pid")) != value(other.modern("p__pid"))
    )
    other.headers["mcp-session-id"] = one.start_session().headers["mcp-session-id"]
    assert other.legacy("p__echo").status == 404


@pytest.mark.parametrize("auth", ["token", "same-user"])
def test_modern_clients_are_told_apart_by_process_or_name(home, auth):
    home.puppet(revision=MODERN)
    home.settings(http={"listen": "127.0.0.1:0", "auth": auth})
    token = json.loads(home.run("token", "create", "ide", "--json"))["token"]
    web, named = HttpClient(home, token=token), HttpClient(home, "/mcp?host=b", token)
    ours = value(web.modern("p__pid"))
    if (child := os.fork()) == 0:
        os._exit(value(web.modern("p__pid")) == ours)
    assert os.waitpid(child, 0)[1] == 0
    eventually(lambda: len(home.pids("p")) == 1)  # the child's server ends with it
    assert value(web.modern("p__pid")) == ours != value(named.modern("p__pid"))


def test_the_trifecta_follows_a_token_across_its_clients(home):
    home.puppet(trifecta={"private": True, "untrusted": True, "outbound": True})
    profiles = {"wary": {"units": ["p"], "trifecta": "ask"}}
    home.settings(http={"listen": "127.0.0.1:0"}, profiles=profiles)
    token = json.loads(home.run("token", "create", "ide", "--profile", "wary", "--json"))["token"]
    one, other = (HttpClient(home, f"/mcp/profiles/wary?host={name}", token) for name in "ab")
    assert value(one.modern("p__echo")) == {}
    assert b"needs the user's consent" in other.modern("p__echo").read()


def test_a_web_page_cannot_get_in(web):
    assert web.modern("p__echo", {"origin": "https://evil.example"}).status == 403
    assert web.modern("p__echo", {"origin": "null"}).status == 403
    assert web.modern("p__echo", {"host": "evil.example"}).status == 421
    assert web.modern("p__echo", {"content-type": "text/plain"}).status == 415
    assert web.modern("p__echo", {"origin": f"http://{web.address}"}).status == 200


def test_mirrored_headers_must_match_the_body(home, web):
    schema = {"type": "object", "properties": {"zone": {"type": "string", "x-mcp-header": "Zone"}}}
    home.puppet(options={"tools": [{"name": "echo", "inputSchema": schema}]})
    good = {"mcp-param-zone": "=?base64?w6k=?="}
    assert value(web.modern("p__echo", good, zone="é")) == {"zone": "é"}
    for bad in [
        {},
        {"mcp-param-zone": "e"},
        *(good | {name: "other"} for name in ("mcp-name", "mcp-method", "mcp-protocol-version")),
    ]:
        response = web.modern("p__echo", bad, zone="é")
        assert (response.status, json.load(response)["error"]["code"]) == (400, -32020)


def test_a_legacy_session_has_streams_questions_and_an_end(home, web):
    assert web.legacy("p__echo").status == 400
    standing = events(web.start_session().open("GET").getresponse())
    web.post(method="tools/list")

    form = {"message": "?", "requestedSchema": {"type": "object", "properties": {}}}
    call = events(web.legacy("p__ask", arguments={"method": "elicitation/create", "params": form}))
    assert web.post(id=next(call)["id"], result={"action": "cancel"}).status == 202
    assert value_of(next(call)["result"]) == {"result": {"action": "cancel"}}
    web.legacy("p__offer", arguments={"kind": "tools", "items": [{"name": "fresh"}]})
    assert next(standing)["method"] == "notifications/tools/list_changed"

    assert web.open("DELETE").getresponse().status == 200
    assert web.legacy("p__echo").status == 404
    eventually(lambda: not home.pids("p"))


def test_an_idle_session_expires(home, web):
    home.settings(http={"listen": "127.0.0.1:0", "auth": "same-user", "session_timeout": "1s"})
    web = HttpClient(home).start_session()
    eventually(lambda: home.status()["daemon"]["hosts"] == 0)
    assert web.legacy("p__echo").status == 404


def test_closing_a_modern_request_cancels_it(web):
    held = web.begin_modern("p__hold")
    eventually(lambda: value(web.modern("p__evaluate", code="len(held)"))["value"])
    held.close()
    assert eventually(lambda: value(web.modern("p__received", method="notifications/cancelled")))


def test_bad_requests_are_refused(web):
    assert web.open(body=b"{").getresponse().status == 400
    assert web.open("GET").getresponse().status == 405
    assert web.open(headers={"content-length": str(65 << 20)}).getresponse().status == 413
    assert web.open(headers={"x-padding": "x" * 200_000}).getresponse().status == 431
    web.path = "/mcp/units/absent"
    assert web.modern("echo").status == 404


def test_a_body_with_line_breaks_reaches_the_server_as_one_line(web):
    message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call"}
    message["params"] = {"name": "p__echo", "arguments": {"a": {"b": 1}}}
    pretty = json.dumps(message, indent=1)
    assert value(web.start_session().open(body=pretty).getresponse()) == {"a": {"b": 1}}


def test_idle_and_slow_connections_are_bounded(web):
    slow = web.socket()
    slow.sendall(b"POST /mcp HTTP/1.1\r\n")
    with contextlib.ExitStack() as stack:
        idle = [stack.enter_context(web.socket()) for _ in range(512)]
        answers = [connection.recv(12) for connection in idle]
    assert sorted(answers) == [b""] * 511 + [b"HTTP/1.1 503"]
    assert slow.recv(100).startswith(b"HTTP/1.1 408")
    assert value(web.modern("p__echo")) == {}
