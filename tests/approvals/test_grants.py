"""A real server, in its sandbox, opens a folder that its unit does not grant."""

import json

import pytest

from tests.support import ERAS, value_of
from tests.support.questions import ASKABLE, NO

ALWAYS = {"action": "accept", "content": {"allow": "always"}}


@pytest.fixture
def code(home):
    """This code reads a file. Its path is in pieces, so that only the server's attempt shows it."""
    home.puppet("p")
    home.folder("user/notes")
    path = str(home.file("user/notes/todo.txt", "milk"))
    return f"open({path[::-1]!r}[::-1]).read()"


@pytest.mark.parametrize("revision", ERAS)
def test_always_reaches_the_unit_and_the_same_server_goes_on(home, code, revision):
    client = home.client("p", revision=revision, capabilities=ASKABLE)
    before = client.value("pid"), home.status("p")["instances"][0]["pid"]
    [question], result = client.converse("evaluate", ALWAYS, code=code)
    assert "notes" in question["params"]["message"]
    assert list(value_of(result).values()) == ["milk"]
    home.run("reload")
    assert "~/notes" in (home.mcpd / "units/p.toml").read_text()
    assert (client.value("pid"), home.status("p")["instances"][0]["pid"]) == before

    questions, result = home.client("p", capabilities=ASKABLE).converse("evaluate", NO, code=code)
    assert questions == [] and list(value_of(result).values()) == ["milk"]


@pytest.mark.parametrize("flags", [[], ["--always"]])
def test_a_headless_client_is_told_the_commands_that_allow_it(home, code, flags):
    client = home.client("p")
    refused = json.dumps(client.call("evaluate", code=code))
    assert "Nobody could be asked" in refused and "milk" not in refused
    assert "notes" in home.run("review", "p")
    home.run("approve", "p", *flags)
    assert list(client.value("evaluate", code=code).values()) == ["milk"]
