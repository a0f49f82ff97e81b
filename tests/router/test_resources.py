"""URIs in a merged view."""

import json

import pytest

from tests.support import ERAS, MODERN

SAME = {
    "resources": [{"uri": "file:///notes", "name": "notes"}],
    "resourceTemplates": [{"uriTemplate": "row://{id}", "name": "row"}],
    "prompts": [{"name": "show"}],
}


def read(client, uri):
    [part] = client.request("resources/read", uri=uri)["contents"]
    assert part["uri"] == uri
    return part["text"]


def test_two_units_with_the_same_uris_stay_apart(home):
    home.puppet("a", options=SAME)
    home.puppet("b", options=SAME)
    client = home.client()

    listed = [each["uri"] for each in client.request("resources/list")["resources"]]
    assert [read(client, uri) for uri in listed] == ["a read file:///notes", "b read file:///notes"]
    templates = client.request("resources/templates/list")["resourceTemplates"]
    rows = [read(client, each["uriTemplate"].format(id=7)) for each in templates]
    assert rows == ["a read row://7", "b read row://7"]
    assert (
        "mcpd://b/file:///notes" in client.error("resources/read", uri="file:///notes")["message"]
    )


@pytest.mark.parametrize("uri", ["file:///notes", "unlisted://thing", "mcpd://a/file:///notes"])
def test_links_and_embedded_resources_can_be_read_back(home, uri):
    home.puppet("a", options=SAME)
    home.puppet("b", options=SAME)
    client = home.client()
    link = {"type": "resource_link", "uri": uri, "name": "it"}
    embedded = {"type": "resource", "resource": {"uri": uri, "text": "it"}}

    seen = {}
    for unit in "ab":
        blocks = client.call(f"{unit}__reply", result={"content": [link, embedded]})["content"]
        prompt = client.request(
            "prompts/get", name=f"{unit}__show", arguments={"block": json.dumps(link)}
        )
        seen[unit] = [
            blocks[0]["uri"],
            blocks[1]["resource"]["uri"],
            prompt["messages"][0]["content"]["uri"],
        ]
    for unit, spellings in seen.items():
        assert {read(client, spelled) for spelled in spellings} == {f"{unit} read {uri}"}


@pytest.mark.parametrize("server", ERAS)
@pytest.mark.parametrize("era", ERAS)
def test_a_missing_resource_has_the_error_code_of_the_clients_era(home, era, server):
    home.puppet(revision=server)
    error = home.client(revision=era).error("resources/read", uri="x://missing")
    assert error["code"] == (-32602 if era == MODERN else -32002)


def test_cache_hints_are_carried_or_else_strict(home):
    home.puppet("new", MODERN, {"ttl": 60_000})
    home.puppet("old")
    new, old = home.client("new", revision=MODERN), home.client("old", revision=MODERN)

    def hints(result):
        return result["ttlMs"], result["cacheScope"]

    assert hints(new.request("resources/read", uri="x://y")) == (60_000, "public")
    assert hints(old.request("resources/read", uri="x://y")) == (0, "private")
    assert 0 < new.request("tools/list")["ttlMs"] <= 60_000
    assert hints(home.client(revision=MODERN).request("tools/list")) == (0, "private")
    assert "ttlMs" not in home.client("new").request("resources/read", uri="x://y")
