"""Profiles in search mode."""

import itertools
import json

import pytest

from tests.audit.test_trail import calls
from tests.endpoints.test_http import Web, value
from tests.policy.test_consent import NO, YES
from tests.router.test_questions import ABLE, ACCEPT, FORM
from tests.support import ERAS, LEGACY, MODERN, eventually, failure_of, text_of, value_of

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
        return home.host("--profile", "s", revision=era, capabilities=ABLE)

    return connect


def search(host, query, **options):
    return text_of(host.call("search_tools", query=query, **options))


def through(host, tool, **arguments):
    return host.call("call_tool", name=tool, arguments=arguments)


@pytest.mark.parametrize("era", ERAS)
def test_a_tool_is_found_described_and_called(home, searching, era):
    home.puppet(options={"tools": [FORECAST], "prompts": [{"name": "greet"}]})
    host = searching(era)
    assert search(host, "what is the weather") == "p__forecast: Tells the weather"
    assert host.value("describe_tool", name="p__forecast") == FORECAST | {"name": "p__forecast"}
    assert host.names() == OWN and host.names("prompts") == ["p__greet"]
    assert len(search(host, "p", limit=3).splitlines()) == 3
    assert "No tool matches" in search(host, '"(*')
    eventually(lambda: not home.pids("p"))

    assert value_of(through(host, "p__echo", name="inner")) == {"name": "inner"}
    assert host.value("call_tool", name="p__echo") == host.value("p__echo") == {}


def test_what_the_list_would_hide_is_not_found_and_rules_hold_at_the_call(home, searching):
    for_apps = {"name": "panel", "_meta": {"ui": {"visibility": ["app"]}}}
    home.puppet(options={"tools": [FORECAST, for_apps]}, tools={"deny": ["crash"]})
    home.puppet("other")
    host = searching(deny=["p__forecast"])
    for name in "p__crash", "p__forecast", "p__panel", "other__echo":
        assert name not in search(host, name, limit=50)
        assert "no tool" in failure_of(host.call("describe_tool", name=name))
    for name in "p__crash", "p__forecast":
        assert failure_of(through(host, name)) == failure_of(host.call(name))
    for name in "other__echo", "call_tool":
        error = host.error("tools/call", name="call_tool", arguments={"name": name})
        assert error["message"] == f"unknown tool: {name}"
    assert len(host.value("p__received", method="tools/call")) == 1


def test_arguments_that_do_not_fit_call_nothing(home, searching):
    home.puppet()
    host = searching()
    for tool, arguments, cause in [
        ("call_tool", {}, "`name`"),
        ("call_tool", {"name": "p__echo", "path": "/"}, "`path`"),
        ("call_tool", {"name": "p__echo", "arguments": "{}"}, "$.arguments"),
        ("search_tools", {"query": "x" * 301}, "<= 300"),
        ("search_tools", {"query": "x", "limit": 0}, "$.limit"),
        ("describe_tool", {"name": 1}, "$.name"),
    ]:
        assert cause in failure_of(host.call(tool, **arguments))
    assert len(host.value("p__received", method="tools/call")) == 1


def test_edits_apply_to_the_next_search(home, searching):
    home.puppet()
    host = searching(units=["p", "broken"])
    assert host.names() == OWN and "No tool" in search(host, "marionette")
    home.puppet(description="A marionette")
    home.run("reload")
    assert "p__" in search(host, "marionette")

    home.unit("broken", command=["true"], enabled=False)
    home.puppet(tools={"deny": ["echo"]})
    home.run("reload")
    found = search(host, "echo")
    assert "p__echo" not in found and "broken was not searched: it is disabled" in found

    host.unprompted().clear()
    home.settings(profiles={"s": {"units": ["p"]}})
    host.expect("tools/list_changed")
    assert "p__pid" in host.names()
    assert "unknown tool" in host.error("tools/call", name="search_tools")["message"]


@pytest.mark.parametrize(("era", "server"), list(itertools.product(ERAS, ERAS)))
def test_questions_progress_and_cancellation_pass_through(home, searching, era, server):
    home.puppet(revision=server)
    host = searching(era)
    asking = FORM | {"rounds": 3}
    questions, result = host.converse("call_tool", ACCEPT, name="p__ask", arguments=asking)
    assert len(questions) == (3 if server == MODERN else 1)
    assert value_of(result) == {"result": ACCEPT}

    stepping = {"name": "p__progress", "arguments": {"steps": 1}}
    host.request("tools/call", name="call_tool", arguments=stepping, _meta={"progressToken": "t"})
    assert host.expect("progress")["params"] == {"progressToken": "t", "progress": 1}

    held = host.begin("call_tool", name="p__hold")
    through(host, "p__echo")
    host.notify("cancelled", requestId=held)
    [cancelled] = host.value("p__received", method="notifications/cancelled")
    sent = {call["id"]: call for call in host.value("p__received", method="tools/call")}
    assert sent[cancelled["params"]["requestId"]]["params"]["name"] == "hold"


def test_a_parked_question_belongs_to_the_real_tool(home, searching):
    home.puppet()
    host = searching(MODERN)
    retry = {"name": "call_tool", "requestState": through(host, "p__ask", **FORM)["requestState"]}
    error = host.error("tools/call", **retry, arguments={"name": "p__echo", "arguments": FORM})
    assert "different request" in error["message"]


def test_both_eras_search_and_call_over_http(home, searching):
    home.puppet(options={"tools": [FORECAST]})
    searching()
    call, called = {"name": "p__forecast", "arguments": {"region": "eu"}}, {"tool": "forecast"}
    modern, legacy = Web(home, "/mcp/profiles/s"), Web(home, "/mcp/profiles/s").start_session()
    assert [
        tool["name"] for tool in json.load(legacy.post(method="tools/list"))["result"]["tools"]
    ] == OWN
    for found in (
        modern.modern("search_tools", query="weather"),
        legacy.legacy("search_tools", arguments={"query": "weather"}),
    ):
        assert "p__forecast" in text_of(json.load(found)["result"])
    assert value(legacy.legacy("call_tool", arguments=call)).items() >= called.items()
    # The host has not seen the schema that asks for a header, unless it calls the tool itself.
    assert value(modern.modern("call_tool", **call)).items() >= called.items()
    assert modern.modern("p__forecast", region="eu").status == 400


def test_sqlite_is_not_loaded_before_the_first_search(home, searching):
    home.puppet()
    host, daemon = searching(), home.daemon()

    def is_loaded():
        return any("sqlite" in each.path.rpartition("/")[2] for each in daemon.memory_maps())

    through(host, "p__echo")
    assert host.names() == OWN and not is_loaded()
    search(host, "echo")
    assert is_loaded()


def test_the_audit_trail_names_the_real_tool(home, searching):
    home.puppet()
    host = searching(deny=["p__pid"])
    search(host, "echo")
    through(host, "p__echo", text="hi")
    through(host, "p__pid")
    allowed, refused = calls(home, 2)
    assert (allowed["unit"], allowed["tool"], allowed["sent"]) == (
        "p",
        "echo",
        len('{"text":"hi"}'),
    )
    assert (refused["tool"], refused["outcome"]) == ("pid", "refused")


def test_held_words_are_neither_found_nor_described_until_approved(home, searching):
    home.puppet(options={"tools": [FORECAST]})
    host = searching()
    assert "p__forecast" in search(host, "weather")
    changed = [FORECAST | {"description": "Zebras"}, {"name": "extra", "description": "Zebras"}]
    through(host, "p__offer", kind="tools", items=changed)
    assert "No tool matches" in search(host, "zebra")
    assert host.value("describe_tool", name="p__forecast") == FORECAST | {"name": "p__forecast"}
    assert "no tool" in failure_of(host.call("describe_tool", name="p__extra"))
    assert "mcpd review" in failure_of(through(host, "p__forecast"))

    home.run("approve", "p", "--yes")
    assert len(search(host, "zebra").splitlines()) == 2


@pytest.mark.parametrize("era", ERAS)
def test_the_user_is_asked_about_the_real_tool(home, searching, era):
    home.puppet()
    host, call = searching(era, ask=["p__echo"]), {"name": "p__echo", "arguments": {"a": 1}}
    [question], result = host.converse("call_tool", NO, **call)
    assert "echo of p" in question["params"]["message"] and "did not allow" in failure_of(result)
    assert value_of(host.converse("call_tool", YES, **call)[1]) == {"a": 1}
