"""Older clients get only what they can parse. The test client checks the two newest revisions."""

import json
import subprocess

import pytest
from mcp_types import methods

from tests.support import CACHE, LEGACY, MODERN, PREFIX, REVISIONS, SERVERS, text_of, value_of

SDKS = {"2024-11-05": "1.2.0", "2025-03-26": "1.9.4", "2025-06-18": "1.12.4"}
AUDIO = {"type": "audio", "data": "AAAA", "mimeType": "audio/wav"}
LINK = {"type": "resource_link", "uri": "x://linked", "name": "linked"}
OFFERS = {
    "tools": [{"name": "count", "outputSchema": {"type": "integer"}}],
    "prompts": [{"name": "show"}],
    "resources": [{"uri": "x://one", "name": "one"}],
    "resourceTemplates": [{"uriTemplate": "x://by/{id}", "name": "by id"}],
}


def use_everything(client):
    for kind in "tools", "prompts", "resources", "resources/templates":
        client.request(f"{kind}/list")
    client.request("resources/read", uri="x://one")
    client.request(
        "completion/complete",
        ref={"type": "ref/prompt", "name": "p__show"},
        argument={"name": "a", "value": ""},
    )
    client.request("prompts/get", name="p__show", arguments={"block": json.dumps(LINK)})
    client.request(
        "tools/call", name="p__progress", arguments={"steps": 1}, _meta={"progressToken": 1}
    )
    client.call("p__notify", method="message", params={"level": "info", "data": "hello"})
    client.call("p__reply", result={"content": [], "structuredContent": [1, 2]})
    client.call("p__reply", result={"content": [AUDIO, LINK]})
    client.error("resources/read", uri="x://missing")
    sample = {"messages": [{"role": "user", "content": [AUDIO, AUDIO]}], "maxTokens": 1}
    answer = {"role": "assistant", "content": {"type": "text", "text": ""}, "model": "m"}
    client.converse("p__ask", answer, method="sampling/createMessage", params=sample)


@pytest.mark.parametrize("revision", SDKS)
def test_all_that_an_old_client_hears_fits_the_sdk_of_its_day(home, revision):
    home.puppet(revision=MODERN, options=OFFERS)
    client = home.client(revision=revision, capabilities={"sampling": {}})
    use_everything(client)
    client.call("p__crash")

    check = [CACHE / f"sdk-{SDKS[revision]}/bin/python", SERVERS / "check_types.py"]
    assert (
        subprocess.check_output(check, input=json.dumps(client.heard), text=True) == f"{revision}\n"
    )


@pytest.mark.parametrize("server", REVISIONS)
@pytest.mark.parametrize("era", [LEGACY, MODERN])
def test_all_that_a_server_hears_fits_its_revision(home, era, server):
    home.puppet(
        revision=server, options=OFFERS, protocol="modern" if server == MODERN else "legacy"
    )
    client = home.client(revision=era, capabilities={"sampling": {}})
    client.names()
    if server == MODERN:
        use_everything(client)
    for message in client.value("p__evaluate", code="received")["value"]:
        validate = (
            methods.validate_client_request
            if "id" in message
            else methods.validate_client_notification
        )
        validate(message["method"], server, message.get("params"))


@pytest.mark.parametrize(
    ("revision", "kinds"),
    [
        ("2024-11-05", ["text", "text"]),
        ("2025-03-26", ["audio", "text"]),
        ("2025-06-18", ["audio", "resource_link"]),
    ],
)
def test_content_is_downgraded_only_as_far_as_needed(home, revision, kinds):
    home.puppet(revision=MODERN)
    client = home.client(revision=revision)
    blocks = client.call("p__reply", result={"content": [AUDIO, LINK]})["content"]
    assert [block["type"] for block in blocks] == kinds and "x://linked" in str(blocks[1])
    structured = client.call("p__reply", result={"content": [], "structuredContent": [1, 2]})
    assert value_of(structured) == [1, 2] and "structuredContent" not in structured


def test_a_titled_choice_is_rewritten_for_the_first_revision_with_forms(home):
    home.puppet()
    client = home.client(revision="2025-06-18", capabilities={"elicitation": {}})

    def ask(field):
        params = {"message": "?", "requestedSchema": {"type": "object", "properties": {"f": field}}}
        return client.converse(
            "p__ask", {"action": "cancel"}, method="elicitation/create", params=params
        )

    [question], _ = ask({"type": "string", "oneOf": [{"const": "a", "title": "A"}]})
    field = question["params"]["requestedSchema"]["properties"]["f"]
    assert field == {"type": "string", "enum": ["a"], "enumNames": ["A"]}
    assert "no multiple choice" in text_of(ask({"type": "array", "items": {"enum": ["a"]}})[1])


@pytest.mark.parametrize("revision", ["2025-03-26", "2025-06-18"])
def test_a_batch_is_split_for_the_one_revision_that_has_them(home, revision):
    home.puppet()
    client = home.client(revision=revision)
    batch = [
        {"id": "a", "method": "tools/call", "params": {"name": "p__echo", "arguments": {"n": 1}}},
        {"method": "notifications/initialized"},
        {"id": "b", "method": "ping"},
    ]
    client.write(json.dumps([{"jsonrpc": "2.0"} | each for each in batch]).encode() + b"\n")
    answer = client.take(lambda message: True)
    if revision == "2025-03-26":
        results = {each["id"]: each["result"] for each in answer}
        assert (value_of(results.pop("a")), results) == ({"n": 1}, {"b": {}})
    else:
        assert answer["error"]["code"] == -32600


def test_versions_are_negotiated(home):
    future = home.connect().request("initialize", protocolVersion="2099-01-01", capabilities={})
    assert future["protocolVersion"] == LEGACY
    error = home.client(revision=MODERN).error(
        "tools/list", _meta={PREFIX + "protocolVersion": "2099"}
    )
    assert (error["code"], error["data"]) == (-32022, {"supported": [MODERN], "requested": "2099"})
    assert home.connect().error("tools/list")["code"] == -32602
    assert home.client(revision=MODERN).error("ping")["code"] == -32601
