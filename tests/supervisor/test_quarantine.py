"""A quarantine lasts until the user ends it."""

import pytest

from tests.support import eventually, failure_of


@pytest.fixture
def client(home):
    """Its unit has just been quarantined, and the daemon killed."""
    home.puppet(restart={"burst": 0})
    client = home.client()
    client.call("p__crash")
    eventually(lambda: home.status("p")["state"] == "quarantined")
    home.kill(home.daemon())
    return client


def test_it_survives_the_daemon_with_its_evidence(home, client):
    status = home.status("p")
    assert (status["state"], status["stderr"]) == ("quarantined", ["last words"])
    assert "status 3" in failure_of(client.call("p__echo")) and "p__echo" in client.names()
    home.run("release", "p")
    home.run("shutdown")
    assert client.value("p__echo") == {}


@pytest.mark.parametrize("is_running", [True, False])
@pytest.mark.parametrize("edit", [{"description": "mended"}, {"env": {"MENDED": 1}}])
def test_an_edit_ends_it(home, client, is_running, edit):
    if is_running:
        client.call("p__echo")
    home.puppet(restart={"burst": 0}, **edit)
    home.run("reload")
    assert client.value("p__echo") == {}


def test_neither_a_damaged_record_nor_a_broken_unit_lifts_it(home, client):
    unit = home.mcpd / "units/p.toml"
    good = unit.read_text()
    unit.write_text("broken")
    home.status()
    unit.write_text(good)
    assert home.status("p")["state"] == "quarantined"
    home.run("shutdown")
    (home.mcpd / "state/quarantines/p.json").write_text("")
    assert "is damaged" in failure_of(client.call("p__echo"))


def test_the_user_can_do_it_by_hand(home):
    home.puppet()
    client = home.client()
    client.call("p__echo")
    held = client.begin("p__hold")
    assert home.run("quarantine", "p") == "p is quarantined.\n"
    assert "quarantined" in failure_of(client.result(held)) and home.pids("p") == []
    home.run("shutdown")
    assert "mcpd release p" in failure_of(client.call("p__echo"))
