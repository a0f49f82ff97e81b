"""The guard that is on by default: another unit's private data could go to any address."""

import pytest

from tests.support import ERAS, failure_of, value_of
from tests.support.questions import ASKABLE, NO, YES

ALWAYS = {"action": "accept", "content": {"allow": "always"}}


@pytest.fixture(autouse=True)
def units(home):
    home.puppet("notes", files={"read": [home.folder("notes")]})
    home.puppet("web", network={"allow": ["public"]})


def exposed(home, *words, **options):
    """Return a client that has read untrusted text and private data."""
    client = home.client(*words, capabilities=ASKABLE, **options)
    for unit in ("web", "web", "notes"):
        assert client.converse(f"{unit}__pid", NO)[0] == []
    return client


def restart(home, *clients):
    home.kill(home.daemon())
    for client in clients:
        client.request("ping")


@pytest.mark.parametrize("revision", ERAS)
def test_it_asks_once(home, revision):
    client = exposed(home, revision=revision)
    [question], result = client.converse("web__pid", NO)
    assert "private data (in notes)" in question["params"]["message"]
    assert "did not allow" in failure_of(result)
    assert len(client.converse("web__pid", YES)[0]) == 1
    assert client.converse("web__pid", NO)[0] == []


def test_always_is_written_to_the_unit_and_keeps_the_server(home):
    client = exposed(home)
    _, result = client.converse("web__echo", ALWAYS, a=1)
    assert value_of(result) == {"a": 1}
    assert exposed(home).converse("web__pid", NO)[0] == []
    assert len(home.status("web")["instances"]) == 2


def test_a_new_daemon_knows_what_each_session_has_read_and_allowed(home):
    wary, trusting = exposed(home), exposed(home)
    clean = home.client(capabilities=ASKABLE)
    trusting.converse("web__pid", YES)
    restart(home, wary, trusting, clean)
    questions = [len(each.converse("web__pid", NO)[0]) for each in (wary, trusting, clean)]
    assert questions == [1, 0, 0]


def test_a_damaged_record_counts_as_having_read_everything(home):
    client = home.client(capabilities=ASKABLE)
    [record] = home.mcpd.rglob("histories.json")
    record.write_text("{")
    restart(home, client)
    assert len(client.converse("web__pid", NO)[0]) == 1


def test_a_clients_separate_entries_count_as_one_session(home):
    web, notes = home.client("web"), home.client("notes")
    web.value("pid"), notes.value("pid")
    assert "needs the user's consent" in failure_of(web.call("pid"))


def test_a_profile_that_allows_it_and_a_named_host_are_not_asked_about(home):
    home.puppet("api", network={"allow": ["example.org"]})
    home.settings(profiles={"open": {"units": ["web", "notes"], "trifecta": "allow"}})
    assert exposed(home, "--profile", "open").converse("web__pid", NO)[0] == []
    assert exposed(home).converse("api__pid", NO)[0] == []
