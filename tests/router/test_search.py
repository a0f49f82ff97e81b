"""Profiles in search mode."""

import itertools
import json

import pytest

from tests.support import ERAS, LEGACY, MODERN, eventually, failure_of, text_of, value_of
from tests.support.audit import calls
from tests.support.http import HttpClient, value
from tests.support.questions import ABLE, ACCEPT, FORM, NO, YES

OWN = ["search_tools", "describe_tool", "call_tool"]
REGION = {"type": "object", "properties": {"region": {"type": "string", "x-mcp-header": "Region"}}}
FORECAST = {"name": "forecast", "description": "Tells the\nweather", "inputSchema": REGION}


@pytest.fixture
def searching(home):
    def connect(era=LEGACY, **keys):
        home.settings(
            profiles={"s": {"units": ["p"], "mode": "search"} | keys},
            http={"listen": "127.0.0.1:0", "auth": "same-user"},
        )
        return home.client("--profile", "s", revision=era, capabilities=ABLE)

    return connect


def search(client, query, **options):
    return text_of(client.call("search_tools", query=query, **options))


def through(client, tool, **arguments):
    return client.call("call_tool", name=tool, arguments=arguments)


@pytest.mark.parametrize("era", ERAS)
def test_a_tool_is_found_described_and_called(home, searching, era):
    home.puppet(options={"tools": [FORECAST], "prompts": [{"name": "greet"}]})
    client = searching(era)
    assert search(client, "what is the weather") == "p__forecast: Tells the weather"
    assert client.value("describe_tool", name="p__forecast") == FORECAST | {"name": "p__forecast"}
    assert client.names() == OWN and client.names("prompts") == ["p__greet"]
    assert len(search(client, "p", limit=3).splitlines()) == 3
    assert "No tool matches" in search(client, '"(*')
    eventually(lambda: not home.pids("p"))

    assert value_of(through(client, "p__echo", name="inner")) == {"name": "inner"}
    assert client.value("call_tool", name="p__echo") == client.value("p__echo") == {}


def test_what_the_list_would_hide_is_not_found_and_rules_hold_at_the_call(home, searching):
    for_apps = {"name": "panel", "_meta": {"ui": {"visibility": ["app"]}}}
    home.puppet(options={"tools": [FORECAST, for_apps]}, tools={"deny": ["crash"]})
    home.puppet("other")
    client = searching(deny=["p__forecast"])
    for name in "p__crash", "p__forecast", "p__panel", "other__echo":
        assert name not in search(client, name, limit=50)
        assert "no tool" in failure_of(client.call("describe_tool", name=name))
    for name in "p__crash", "p__forecast":
        assert failure_of(through(client, name)) == failure_of(client.call(name))
    for name in "other__echo", "call_tool":
        error = client.error("tools/call", name="call_tool", arguments={"name": name})
        assert error["message"] == f"unknown tool: {name}"
        assert error["data"] == {"code": "unknown-tool"}
    assert len(client.value("p__received", method="tools/call")) == 1


def test_arguments_that_do_not_fit_call_nothing(home, searching):
    home.puppet()
    client = searching()
    for tool, arguments, cause in [
        ("call_tool", {}, "`name`"),
        ("call_tool", {"name": "p__echo", "path": "/"}, "`path`"),
        ("call_tool", {"name": "p__echo", "arguments": "{}"}, "$.arguments"),
        ("search_tools", {"query": "x" * 301}, "<= 300"),
        ("search_tools", {"query": "x", "limit": 0}, "$.limit"),
        ("describe_tool", {"name": 1}, "$.name"),
    ]:
        assert cause in failure_of(client.call(tool, **arguments))
    assert len(client.value("p__received", method="tools/call")) == 1


def test_edits_apply_to_the_next_search(home, searching):
    home.puppet()
    client = searching(units=["p", "broken"])
    assert client.names() == OWN and "No tool" in search(client, "marionette")
    home.puppet(description="A marionette")
    home.run("reload")
    assert "p__" in search(client, "marionette")

    home.unit("broken", command=["true"], enabled=False)
    home.puppet(tools={"deny": ["echo"]})
    home.run("reload")
    found = search(client, "echo")
    assert "p__echo" not in found and "broken was not searched: it is disabled" in found

    client.unprompted().clear()
    home.settings(profiles={"s": {"units": ["p"]}})
    client.expect("tools/list_changed")
    assert "p__pid" in client.names()
    assert "unknown tool" in client.error("tools/call", name="search_tools")["message"]


@pytest.mark.parametrize(("era", "server"), list(itertools.product(ERAS, ERAS)))
def test_questions_progress_and_cancellation_pass_through(home, searching, era, server):
    home.puppet(revision=server)
    client = searching(era)
    asking = FORM | {"rounds": 3}
    questions, result = client.converse("call_tool", ACCEPT, name="p__ask", arguments=asking)
    assert len(questions) == (3 if server == MODERN else 1)
    assert value_of(result) == {"result": ACCEPT}

    stepping = {"name": "p__progress", "arguments": {"steps": 1}}
    client.request("tools/call", name="call_tool", arguments=stepping, _meta={"progressToken": "t"})
    assert client.expect("progress")["params"] == {"progressToken": "t", "progress": 1}

    held = client.begin("call_tool", name="p__hold")
    through(client, "p__echo")
    client.notify("cancelled", requestId=held)
    [cancelled] = client.value("p__received", method="notifications/cancelled")
    sent = {call["id"]: call for call in client.value("p__received", method="tools/call")}
    assert sent[cancelled["params"]["requestId"]]["params"]["name"] == "hold"


def test_a_suspended_question_belongs_to_the_real_tool(home, searching):
    home.puppet()
    client = searching(MODERN)
    retry = {"name": "call_tool", "requestState": through(client, "p__ask", **FORM)["requestState"]}
    error = client.error("tools/call", **retry, arguments={"name": "p__echo", "arguments": FORM})
    assert "different request" in error["message"]


def test_both_eras_search_and_call_over_http(home, searching):
    home.puppet(options={"tools": [FORECAST]})
    searching()
    call, called = {"name": "p__forecast", "arguments": {"region": "eu"}}, {"tool": "forecast"}
    modern, legacy = (
        HttpClient(home, "/mcp/profiles/s"),
        HttpClient(home, "/mcp/profiles/s").start_session(),
    )
    assert [
        tool["name"] for tool in json.load(legacy.post(method="tools/list"))["result"]["tools"]
    ] == OWN
    for found in (
        modern.modern("search_tools", query="weather"),
        legacy.legacy("search_tools", arguments={"query": "weather"}),
    ):
        assert "p__forecast" in text_of(json.load(found)["result"])
    assert value(legacy.legacy("call_tool", arguments=call)).items() >= called.items()
    # The client has not seen the schema that asks for a header, unless it calls the tool itself.
    assert value(modern.modern("call_tool", **call)).items() >= called.items()
    assert modern.modern("p__forecast", region="eu").status == 400


def test_sqlite_is_not_loaded_before_the_first_search(home, searching):
    home.puppet()
    client, daemon = searching(), home.daemon()

    def is_loaded():
        return any("sqlite" in each.path.rpartition("/")[2] for each in daemon.memory_maps())

    through(client, "p__echo")
    assert client.names() == OWN and not is_loaded()
    search(client, "echo")
    assert is_loaded()


def test_the_audit_trail_names_the_real_tool(home, searching):
    home.puppet()
    client = searching(deny=["p__pid"])
    search(client, "echo")
    through(client, "p__echo", text="hi")
    through(client, "p__pid")
    allowed, refused = calls(home)
    assert (allowed["unit"], allowed["tool"], allowed["sent"]) == (
        "p",
        "echo",
        len('{"text":"hi"}'),
    )
    assert (refused["tool"], refused["outcome"]) == ("pid", "refused")


def test_held_words_are_neither_found_nor_described_until_approved(home, searching):
    home.puppet(options={"tools": [FORECAST]})
    client = searching()
    assert "p__forecast" in search(client, "weather")
    changed = [FORECAST | {"description": "Zebras"}, {"name": "extra", "description": "Zebras"}]
    through(client, "p__offer", kind="tools", items=changed)
    assert "No tool matches" in search(client, "zebra")
    assert client.value("describe_tool", name="p__forecast") == FORECAST | {"name": "p__forecast"}
    assert "no tool" in failure_of(client.call("describe_tool", name="p__extra"))
    assert "mcpd review" in failure_of(through(client, "p__forecast"))

    home.run("approve", "p", "--yes")
    assert len(search(client, "zebra").splitlines()) == 2


@pytest.mark.parametrize("era", ERAS)
def test_the_user_is_asked_about_the_real_tool(home, searching, era):
    home.puppet()
    client, call = searching(era, ask=["p__echo"]), {"name": "p__echo", "arguments": {"a": 1}}
    [question], result = client.converse("call_tool", NO, **call)
    assert "echo of p" in question["params"]["message"] and "did not allow" in failure_of(result)
    assert value_of(client.converse("call_tool", YES, **call)[1]) == {"a": 1}
