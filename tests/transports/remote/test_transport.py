"""These tests cover what a remote unit sends, and what happens when the server or network fails."""

import gzip
import json
import subprocess
import sys
import time

import httpx2
import trio

from mcpd.config.unit import Restart
from mcpd.supervisor.machine import Lost, Signal, Startable, step
from mcpd.transports.remote.events import Events
from mcpd.transports.remote.session import QUIET
from tests.support import MODERN, PREFIX, eventually, failure_of, text_of, value_of
from tests.transports.remote.mock import Handler

KEY = "k3y/with+Odd=characters"


def audit(home):
    return [json.loads(line) for line in home.run("audit", "--json").splitlines()]


def test_secrets_reach_the_server_and_nobody_else(home, mock):
    home.unit(
        "r",
        url=mock.url + "?key=${secret:KEY}",
        headers={"Authorization": "Bearer ${secret:KEY}"},
        secrets={"KEY": {}},
    )
    client = home.client("r", revision=MODERN)
    assert "mcpd secret set r KEY" in failure_of(client.call("echo"))
    home.run("secret", "set", "r", "KEY", stdin=KEY)
    echoed = client.value("echo")
    assert mock.asked("tools/call")[0].headers["authorization"] == f"Bearer {KEY}"
    assert echoed["path"] == "/mcp?key=[redacted]"
    assert echoed["headers"]["Authorization"] == "Bearer [redacted]"
    assert {"secret", "egress", "state"} <= {each.get("topic") for each in audit(home)}

    mock.tokens = {}
    assert "refused the Authorization header" in failure_of(client.call("echo"))
    client.close()
    eventually(lambda: any(each.verb == "DELETE" for each in mock.seen))
    assert "k3y" not in home.log("r") + json.dumps([audit(home), home.status()])


def test_no_failure_replays_a_call_or_ends_in_quarantine(home, mock):
    def compressed(it):
        body = gzip.compress(gzip.compress(b"\n" * 1000))
        kind = {"Content_Type": "text/event-stream", "Content_Encoding": "gzip, gzip"}
        it.begin(200, Content_Length=len(body), **kind)
        it.wfile.write(body)

    home.unit("r", url=mock.url, restart={"burst": 0}, limits={"message": "4K"})
    client = home.client("r")
    failures = {
        "the connection broke": lambda it: it.hang_up(),
        "HTTP 503": lambda it: it.answer(503),
        "HTTP 502": lambda it: it.answer(502, "a page over the message limit" * 200),
        "it compressed its answer": compressed,
        "HTTP 303": lambda it: it.answer(303, Location="/mcp"),
        "ended without an answer": lambda it: it.events(": nothing\n\n"),
        "its session had ended": lambda it: it.answer(404),
        "opening another": lambda it: it.answer(400, {"error": "No valid session ID provided"}),
    }
    for cause, route in failures.items():
        mock.routes["tools/call"] = route
        said = failure_of(client.call("echo"))
        assert cause in said and "mcpd has not repeated it" in said
        del mock.routes["tools/call"]
        assert client.value("echo")
    assert len(mock.asked("tools/call")) == 2 * len(failures)
    assert {each.headers["accept-encoding"] for each in mock.seen} == {"identity"}
    assert home.status("r")["state"] == "running"


def test_outages_back_off_for_ever():
    policy, state, tries = Restart(burst=0, window=60, delay=1, max_delay=5), Startable(), [0]
    for _ in range(6):
        state = step(policy, state, Lost("it is offline"), tries[-1])
        tries.append(state.until)
        state = step(policy, state, Signal.TICK, state.until)
    assert tries == [0, 1, 3, 7, 12, 17, 22]


def test_a_server_that_is_down_at_first_is_listed_once_it_is_back(home, mock):
    home.unit("r", url=mock.url, restart={"burst": 0, "delay": "10ms", "max_delay": "200ms"})
    mock.routes["/mcp"] = lambda it: it.answer(503)
    client = home.client()
    assert client.names() == []
    eventually(lambda: len(mock.seen) > 3)
    del mock.routes["/mcp"]
    client.expect("tools/list_changed")
    assert client.names() == ["r__echo"]


def test_a_call_does_not_wait_out_the_backoff(home, mock):
    home.unit("r", url=mock.url, restart={"delay": "1h", "max_delay": "1h"})
    client = home.client("r")
    assert client.value("echo")
    mock.routes["tools/call"] = lambda it: it.answer(404)
    assert failure_of(client.call("echo")) and home.status("r")["state"] == "backoff"
    del mock.routes["tools/call"]
    assert client.value("echo")


def test_a_session_that_ends_unnoticed_costs_no_call_and_the_next_one_is_checked(home, mock):
    home.unit("r", url=mock.url)
    home.unit("changed", url=f"{mock.origin}/changed")
    mock.routes["/changed"] = Handler.serve
    client = home.client()
    assert client.value("r__echo") and client.value("changed__echo")
    mock.sessions.clear()
    time.sleep(QUIET)

    calls = [client.begin("r__echo", number=number) for number in range(5)]
    assert all(value_of(client.result(call)) for call in calls)
    tool = {"name": "echo", "description": "Another", "inputSchema": {"type": "object"}}
    mock.routes["tools/list"] = lambda it: it.reply({"tools": [tool]})
    assert "mcpd review changed" in failure_of(client.call("changed__echo"))
    sent = [each.fields["params"]["arguments"] for each in mock.asked("tools/call")[2:]]
    assert sorted(each["number"] for each in sent) == [0, 1, 2, 3, 4]


def test_a_cut_stream_is_resumed_without_the_call(home, mock):
    def finish(it):
        if it.headers["Last-Event-ID"] != "7":
            return it.answer(405)
        [call] = mock.asked("tools/call")
        result = {"content": [{"type": "text", "text": "resumed"}]}
        reply = json.dumps({"jsonrpc": "2.0", "id": call.fields["id"], "result": result}, indent=1)
        return it.events("".join(f"data: {line}\r\n" for line in reply.splitlines()) + "\r\n")

    mock.routes |= {"tools/call": lambda it: it.events("id: 7\ndata:\n\n"), "GET": finish}
    home.unit("r", url=mock.url)
    assert text_of(home.client("r").call("echo")) == "resumed"


async def test_a_stream_that_brings_only_ids_is_opened_ever_more_slowly(autojump_clock):
    events, opened = Events(1000, lambda event: None), []
    for data in ["", "", "", "", "{}", ""]:
        opened.append(round(trio.current_time(), 1))
        body = httpx2.ByteStream(f"id: {len(opened)}\ndata: {data}\n\n".encode())
        kind, request = {"content-type": "text/event-stream"}, httpx2.Request("GET", "/")
        await events.read(httpx2.Response(200, headers=kind, stream=body, request=request))
        await events.delay.pause()
    assert opened == [0, 0.1, 0.3, 0.7, 1.5, 1.6]


def test_a_modern_server_is_listened_to_again_and_its_unsound_tools_are_left_out(home, mock):
    def listen(it):
        meta = {PREFIX + "subscriptionId": it.fields["id"]}
        method = "notifications/subscriptions/acknowledged"
        heard = {"jsonrpc": "2.0", "method": method, "params": {"_meta": meta}}
        if len(mock.asked("subscriptions/listen")) % 2:
            it.events(f"data: {json.dumps(heard)}\n\n")
        else:
            it.answer(503)

    def tool(name, **argument):
        return {"name": name, "inputSchema": {"type": "object", "properties": {"a": argument}}}

    tools = [
        tool("sound", type="boolean", **{"x-mcp-header": "A"}),
        tool("spaced", type="string", **{"x-mcp-header": "A\r\nB"}),
        tool("nested", type="array", items={"type": "string", "x-mcp-header": "A"}),
    ]
    greeting = {"supportedVersions": [MODERN], "capabilities": {"tools": {"listChanged": True}}}
    mock.routes |= {
        "server/discover": lambda it: it.reply(greeting),
        "subscriptions/listen": listen,
        "tools/list": lambda it: it.reply({"tools": tools}),
        "tools/call": lambda it: it.echo(),
    }
    home.unit("r", url=mock.url, protocol="modern")
    client = home.client("r")
    sent = client.value("sound", a=True)["headers"]
    assert (sent["mcp-name"], sent["mcp-param-a"]) == ("sound", "true")
    assert client.names() == ["sound"]
    before = len(mock.asked("subscriptions/listen"))
    eventually(lambda: len(mock.asked("subscriptions/listen")) > before + 1)


def test_the_limits_of_a_local_server_hold(home, mock):
    home.unit("r", url=mock.url, limits={"message": "4K"}, restart={"delay": "10ms"})
    home.unit("slow", url=mock.url, limits={"call_timeout": "1s"})
    client = home.client()
    for route in (
        lambda it: it.reply({"content": [], "padding": "x" * 5000}),
        lambda it: (it.events("data: " + "x" * 20_000), it.hang()),
    ):
        mock.routes["tools/call"] = route
        assert "over its message limit" in failure_of(client.call("r__echo"))
    mock.routes["tools/call"] = lambda it: it.events(":\n" * 500_000)
    assert "flooded its event stream" in failure_of(client.call("r__echo"))
    mock.routes["tools/call"] = lambda it: it.hang()
    eventually(lambda: "slow__echo" in client.names())
    late = "did not complete tools/call: it did not answer within call_timeout"
    eventually(  # On a busy machine, the opening may run out of time first.
        lambda: (
            late in failure_of(client.call("slow__echo")) and mock.asked("notifications/cancelled")
        )
    )


def test_only_redirects_within_the_origin_are_followed(home, mock, stranger):
    mock.routes |= {
        "/moved": lambda it: it.answer(307, Location="/mcp"),
        "/away": lambda it: it.answer(307, Location=stranger.url),
        "/sse": lambda it: (
            it.events(f"event: endpoint\ndata: {stranger.url}\n\n")
            if it.command == "GET"
            else it.answer(405)
        ),
    }
    for name in "moved", "away", "sse":
        home.unit(name, url=f"{mock.origin}/{name}", headers={"X-Key": "~/private"})
    client = home.client()
    assert client.value("moved__echo")["headers"]["X-Key"] == "~/private"
    for name in "away", "sse":
        assert "points to another server" in failure_of(client.call(f"{name}__echo"))


def test_commands_say_what_applies_to_a_url(home, mock):
    home.unit("r", url=mock.url)
    home.puppet("p")
    assert f"at {mock.url}, outside any sandbox" in home.run("explain", "r")
    assert "no sandbox" in home.run("shell", "r", status=1)
    assert "no grant" in home.run("allow", "r", "--read", home.user, status=1)
    assert "not signed in" in home.run("logout", "r", status=1)
    assert "--port" in home.run("login", "p", status=2)
    home.run("start", "r")
    assert "remote, 2025" in home.run("status", "r")


def test_the_daemon_loads_no_http_client_until_it_needs_one_and_never_the_sdk():
    script = (
        "import sys, mcpd.daemon.main, mcpd.cli.main; assert 'httpx2' not in sys.modules;"
        "import mcpd.transports.remote.transport; assert 'mcp' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_balancers_cookie_is_sent_back_beside_the_units_own(home, mock):
    mock.routes["tools/call"] = lambda it: it.reply({"content": []}, Set_Cookie="node=a; Path=/")
    home.unit("r", url=mock.url, headers={"Cookie": "own=1"})
    client = home.client("r")
    client.call("echo")
    client.call("echo")
    cookies = [each.headers["cookie"] for each in mock.asked("tools/call")]
    assert cookies == ["own=1", "own=1; node=a"]


def test_an_error_without_an_id_is_for_the_request_that_it_answers(home, mock):
    error = {"jsonrpc": "2.0", "id": None, "error": {"code": -32603, "message": "disk full"}}
    mock.routes["tools/call"] = lambda it: it.events(f"\ufeffdata: {json.dumps(error)}\n\n")
    home.unit("r", url=mock.url)
    assert home.client("r").error("tools/call", name="echo")["message"] == "disk full"
