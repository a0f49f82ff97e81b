"""Merging units into one server, and getting each reply back to whoever asked."""

import itertools

import pytest

from tests.support import ERAS, LEGACY, MODERN, PREFIX, eventually, failure_of, value_of

pairings = pytest.mark.parametrize(("era", "server"), list(itertools.product(ERAS, ERAS)))


@pairings
def test_every_kind_of_item_is_merged_and_routed(home, era, server):
    for name in "ab":
        offers = {
            "prompts": [{"name": "greet"}],
            "resources": [{"uri": f"{name}://one", "name": "one"}],
            "resourceTemplates": [{"uriTemplate": f"{name}://by/{{id}}", "name": "by id"}],
        }
        home.puppet(name, server, offers | {"tools": [{"name": "whose"}]})
    client = home.client(revision=era)

    assert {"a__whose", "b__whose"} <= set(client.names())
    assert client.names("prompts") == ["a__greet", "b__greet"]
    assert len(client.request("resources/list")["resources"]) == 2
    assert len(client.request("resources/templates/list")["resourceTemplates"]) == 2
    for name in "ab":
        assert client.value(f"{name}__whose") == {"server": name, "tool": "whose"}
        [turn] = client.request("prompts/get", name=f"{name}__greet")["messages"]
        assert turn["content"]["text"] == name
        for uri in f"{name}://one", f"{name}://by/7":
            [part] = client.request("resources/read", uri=uri)["contents"]
            assert part == {"uri": uri, "text": f"{name} read {uri}"}
        for reference, own in [
            ({"type": "ref/prompt", "name": f"{name}__greet"}, "greet"),
            ({"type": "ref/resource", "uri": f"{name}://by/{{id}}"}, f"{name}://by/{{id}}"),
        ]:
            argument = {"name": "id", "value": ""}
            found = client.request("completion/complete", ref=reference, argument=argument)
            assert found["completion"]["values"] == [name, own]


def test_eight_clients_with_the_same_ids_never_see_each_others_replies(home):
    home.puppet(share="all")
    clients = [home.client(revision=ERAS[number % 2]) for number in range(8)]
    idents = [*range(100, 150), *map(str, range(100, 150))]
    for ident in idents:
        for number, client in enumerate(clients):
            client.send(
                "tools/call", ident, name="p__hold", arguments={"client": number, "id": ident}
            )
    eventually(
        lambda: clients[0].value("p__evaluate", code="len(held)")["value"] == 8 * len(idents)
    )
    clients[0].call("p__release")

    assert len(home.pids("p")) == 1
    for number, client in enumerate(clients):
        for ident in idents:
            assert value_of(client.result(ident)) == {"client": number, "id": ident}
        assert client.unprompted() == []


@pairings
def test_progress_goes_only_to_its_own_call(home, era, server):
    home.puppet(revision=server, share="all")
    one, other = home.client(revision=era), home.client(revision=era)
    other.send("tools/call", name="p__hold", arguments={}, _meta={"progressToken": "t"})
    one.request(
        "tools/call", name="p__progress", arguments={"steps": 2}, _meta={"progressToken": "t"}
    )

    assert [message["params"] for message in one.backlog] == [
        {"progressToken": "t", "progress": 1},
        {"progressToken": "t", "progress": 2},
    ]
    assert other.unprompted() == []


@pairings
def test_a_cancelled_call_is_cancelled_upstream_and_never_answered(home, era, server):
    home.puppet(revision=server)
    client = home.client(revision=era)
    client.send("tools/call", 0, name="p__hold", arguments={})
    [held] = client.value("p__evaluate", code="held")["value"]
    client.notify("cancelled", requestId=0, reason="changed my mind")
    client.call("p__release")  # the late reply is dropped, and is no fault of the server's

    cancelled = client.value("p__received", method="notifications/cancelled")
    assert {"requestId": held["id"], "reason": "changed my mind"} in [
        m["params"] for m in cancelled
    ]
    assert held["id"] != 0  # the TypeScript SDK ignores a cancellation of id 0
    assert client.unprompted() == []
    assert home.status("p")["state"] == "running"


def test_the_calls_of_a_client_that_goes_are_cancelled(home):
    home.puppet(share="all")
    leaving, staying = home.client(), home.client()
    leaving.begin("p__hold")
    leaving.call("p__echo")
    leaving.close()
    assert eventually(lambda: staying.value("p__received", method="notifications/cancelled"))


def test_paged_lists_arrive_whole(home):
    extra = [{"name": f"tool{number}"} for number in range(40)]
    home.puppet(options={"tools": extra, "page_size": 3})
    assert home.client("p").names()[:40] == [tool["name"] for tool in extra]


def test_a_list_whose_cursor_loops_still_ends(home):
    loop = "globals()['page'] = lambda r, f: answer(r, **{f: []}, nextCursor='again')"
    home.puppet(options={"at_start": loop})
    assert home.client().request("tools/list") == {"tools": []}


def test_one_malformed_tool_does_not_take_the_list_down(home):
    home.puppet(options={"tools": [{"name": "bad", "inputSchema": {"type": "array"}}, {"name": 7}]})
    names = home.client().names()
    assert "p__echo" in names and "p__bad" not in names
    assert "left out of tools/list" in home.log("p")


def test_names_that_collide_once_shortened_stay_apart(home):
    names = ["x" * 80 + "1", "x" * 80 + "2", "a.b", "a_b", "a-b"]
    home.puppet(options={"tools": [{"name": name} for name in names]})
    client = home.client()
    assert [client.value(public)["tool"] for public in client.names()[:5]] == names


@pairings
def test_unknown_fields_and_trace_context_survive(home, era, server):
    home.puppet(revision=server, options={"tools": [{"name": "novel", "x-future": [1]}]})
    client = home.client(revision=era)
    assert client.request("tools/list")["tools"][0]["x-future"] == [1]

    result = {"content": [{"type": "text", "text": "é", "x": 1}], "x-big": 2**70, "_meta": {"k": 1}}
    meta = {"traceparent": "00-ab-cd-01", "tracestate": "a=b", "baggage": "c=d"}
    got = client.request(
        "tools/call", name="p__reply", arguments={"result": result}, x=3, _meta=meta
    )
    assert got == result | ({"resultType": "complete"} if era == MODERN else {})

    sent = client.value("p__received", method="tools/call")[0]["params"]
    assert sent["x"] == 3 and meta.items() <= sent["_meta"].items()
    assert any(key.startswith(PREFIX) for key in sent["_meta"]) == (server == MODERN)


@pytest.mark.parametrize("view", [(), ("p",)])
def test_tool_rules_hold_at_the_call_and_not_only_in_the_list(home, view):
    home.puppet(tools={"allow": ["e*", "received"], "deny": ["evaluate"]})
    client, prefix = home.client(*view), "" if view else "p__"

    assert client.names() == [f"{prefix}echo", f"{prefix}received"]
    for tool in "evaluate", "crash":
        assert "not allowed by [tools]" in failure_of(client.call(prefix + tool))
    assert client.error("tools/call", name=f"{prefix}Evaluate")["code"] == -32602
    assert len(client.value(f"{prefix}received", method="tools/call")) == 1


def test_a_profile_is_a_view_over_the_same_instances(home):
    home.puppet("a", share="all")
    home.puppet("b")
    home.settings(profiles={"review": {"units": ["a"], "deny": ["a__crash"]}})
    everything, review = home.client(), home.client("--profile", "review")

    assert set(review.names()) == {n for n in everything.names() if n[0] == "a"} - {"a__crash"}
    assert "its profile" in failure_of(review.call("a__crash"))
    assert review.error("tools/call", name="b__echo")["code"] == -32602
    assert review.value("a__pid") == everything.value("a__pid")


@pytest.mark.parametrize("era", ERAS)
def test_instructions_are_merged_or_left_untouched(home, era):
    home.puppet("a", LEGACY, {"instructions": "Use A well."})
    home.puppet("b", MODERN, {"instructions": "Use B well."})
    home.run("tools")
    merged = home.client(revision=era).handshake["instructions"]
    assert "Use A well." in merged and "Use B well." in merged and "b__" in merged
    assert home.client("b", revision=era).handshake["instructions"] == "Use B well."


def test_apps_are_intact_in_the_one_unit_view_only(home):
    ui = {"ui": {"resourceUri": "ui://page", "visibility": ["app"]}}
    frame = {"_meta": {"ui": {"csp": {"connectDomains": []}}}}
    extension = {PREFIX + "ui": {"mimeTypes": ["text/html;profile=mcp-app"]}}
    options = {"tools": [{"name": "refresh", "_meta": ui}], "contents": frame}
    home.puppet(options=options | {"capabilities": {"extensions": extension}})
    client = home.client("p", capabilities={"extensions": extension})

    assert client.handshake["capabilities"]["extensions"] == extension
    assert client.request("tools/list")["tools"][0]["_meta"] == ui
    assert (
        client.request("resources/read", uri="ui://page")["contents"][0]["_meta"] == frame["_meta"]
    )
    [opening] = client.value("received", method="initialize")
    assert opening["params"]["capabilities"] == {"extensions": extension}
    assert "p__refresh" not in home.client().names()


def test_a_schemas_reference_is_carried_and_never_fetched(home, listener):
    schema = {"type": "object", "$ref": f"http://127.0.0.1:{listener.getsockname()[1]}/schema"}
    home.puppet(options={"tools": [{"name": "linked", "inputSchema": schema}]})
    client = home.client()
    assert client.request("tools/list")["tools"][0]["inputSchema"] == schema
    client.call("p__linked")
    with pytest.raises(BlockingIOError):
        listener.accept()
