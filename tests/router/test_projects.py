"""A unit with a `project` serves only the clients that work there."""

import json

import pytest

from tests.support import LEGACY, MODERN


@pytest.fixture
def shop(home):
    home.folder("user/shop/src")
    home.puppet("p", project="~/shop")
    home.puppet("q")
    return home.user / "shop"


@pytest.mark.parametrize("revision", [LEGACY, MODERN])
def test_only_clients_in_the_project_are_served(home, shop, revision):
    (home.user / "link").symlink_to(shop / "src")
    inside = home.client("--workspace", home.user / "link", revision=revision)
    assert "p__echo" in inside.names()
    assert not inside.call("p__echo").get("isError")
    for folder in home.folder("user/shop-2"), home.user:
        outside = home.client(revision=revision, cwd=folder)
        assert {name[0] for name in outside.names()} == {"q"}
        assert "_meta" not in outside.request("tools/list") or revision == MODERN
        assert f"serves only the project {shop}" in json.dumps(outside.call("p__echo"))


def test_naming_the_unit_from_elsewhere_says_which_project_it_serves(home, shop):
    home.settings(profiles={"s": {"units": ["p", "q"], "mode": "search"}})
    assert "serves only the project" in home.client("p").handshake["instructions"]
    assert "serves only the project" in home.run("call", "p__echo", status=1)
    assert "p__" not in json.dumps(home.client("--profile", "s").call("search_tools", query="echo"))
    assert "echo" in home.run("tools", "p", cwd=shop)


def test_a_clients_roots_outrank_the_folder_that_it_started_in(home, shop):
    home.run("tools", cwd=shop)
    client = home.client(cwd=shop, capabilities={"roots": {}})
    roots = {"roots": [{"uri": home.folder("user/other").as_uri()}]}
    assert "serves only the project" in json.dumps(client.converse("p__echo", roots)[1])


@pytest.mark.parametrize("project", ["shop", "${workspace}", "~/${secret:A}", ""])
def test_a_project_is_a_plain_absolute_path(home, project):
    home.puppet(project=project)
    assert "fix: " in home.run("check", status=1)
