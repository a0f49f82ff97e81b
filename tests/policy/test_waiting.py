"""A call that has waited meets the rules that are in force when it is sent."""

import json

import pytest

from tests.support import ERAS, MODERN, eventually, failure_of, value_of
from tests.support.http import HttpClient
from tests.support.questions import ASKABLE, NO, YES

FORM = {"message": "Go on?", "requestedSchema": {"type": "object", "properties": {}}}
ENDINGS = ("ok", "refused", "cancelled")  # of a call, in the audit
QUESTION = {"method": "elicitation/create", "params": FORM}


class Slow:
    """The catalogued unit p in the profile work. Its server starts only once it is let go."""

    def __init__(self, home):
        self._home = home
        self._gate = home.file("gate/open")
        self.unit()
        self.profile()
        home.run("tools")
        eventually(lambda: not home.pids("p"))
        self._gate.unlink()

    def unit(self, first="", **keys):
        wait = f"import time\nwhile not os.path.exists('{self._gate}'): time.sleep(0.02)\n{first}"
        self._home.puppet(options={"at_start": wait}, files={"read": [self._gate.parent]}, **keys)

    def profile(self, **keys):
        profiles = {"work": {"units": ["p"]} | keys}
        self._home.settings(profiles=profiles, http={"listen": "127.0.0.1:0"})

    def queue(self, calls=1):
        client = self._home.client("--profile", "work", capabilities=ASKABLE)
        idents = [client.begin("p__echo", a=1) for _ in range(calls)]
        eventually(lambda: self._home.pids("p"))
        return client, *idents

    def let_go(self):
        self._home.run("reload")
        self._gate.touch()


@pytest.fixture
def slow(home):
    return Slow(home)


@pytest.mark.parametrize(
    ("where", "edit", "cause"),
    [
        ("unit", {"tools": {"deny": ["echo"]}}, "not allowed"),
        ("unit", {"tools": {"allow": ["pid"]}, "env": {"EDITION": 2}}, "not allowed"),
        ("unit", {"enabled": False}, "no longer served"),
        ("unit", {"project": "~/elsewhere"}, "no longer served"),
        ("unit", {"first": "OPTIONS['tools'] = [{'name': 'echo', 'title': 'New'}]"}, "mcpd review"),
        ("profile", {"deny": ["p__echo"]}, "not allowed"),
        ("profile", {"units": []}, "no longer served"),
    ],
)
def test_a_queued_call_is_refused_by_a_new_rule(slow, where, edit, cause):
    client, call = slow.queue()
    getattr(slow, where)(**edit)
    slow.let_go()
    refusal = failure_of(client.result(call))
    assert cause in refusal and "was not sent" in refusal


def test_a_queued_call_goes_to_the_new_version_and_is_asked_about(slow):
    client, call = slow.queue()
    slow.unit(tools={"ask": ["echo"], "rate": "1/h"}, env={"EDITION": 2})
    slow.let_go()
    client.post(id=client.expect("elicitation/create")["id"], result=YES)
    assert value_of(client.result(call)) == {"a": 1}


def test_queued_calls_are_counted_once_as_they_are_sent(slow):
    client, *calls = slow.queue(3)
    slow.unit(tools={"rate": "2/h"})
    slow.let_go()
    assert [bool(client.result(call).get("isError")) for call in calls] == [False, False, True]


def test_a_queued_call_meets_a_trifecta_that_was_completed_meanwhile(home, slow):
    home.puppet("inbox", trifecta={"untrusted": True})
    slow.unit(trifecta={"outbound": True})
    slow.profile(units=["p", "inbox"], trifecta="ask")
    client, call = slow.queue()
    client.value("inbox__pid")
    slow.let_go()
    client.post(id=client.expect("elicitation/create")["id"], result=NO)
    assert "did not allow" in failure_of(client.result(call))


def test_a_queued_call_of_a_revoked_token_is_not_sent(home, slow):
    token = json.loads(home.run("token", "create", "ide", "--json"))["token"]
    waiting = HttpClient(home, token=token).begin_modern("p__echo")
    eventually(lambda: home.pids("p"))
    (home.mcpd / "state/tokens.json").unlink()
    home.file("gate/open")

    def outcomes():
        return [word for word in home.run("audit", "--tool", "echo").split() if word in ENDINGS]

    assert eventually(outcomes) != ["ok"]
    waiting.close()


@pytest.mark.parametrize("revision", ERAS)
def test_a_yes_does_not_outlast_the_unit_that_it_was_for(home, revision):
    home.puppet(tools={"ask": ["echo"]})
    client = home.client(revision=revision, capabilities=ASKABLE)
    call = client.begin("p__echo")
    question = client.result(call) if revision == MODERN else client.expect("elicitation/create")
    home.puppet(tools={"ask": ["echo"]}, env={"EDITION": 2})
    home.run("reload")
    if revision == MODERN:
        assert retry(client, question, name="p__echo", arguments={})["inputRequests"]
    else:
        client.post(id=question["id"], result=YES)
        assert client.expect("elicitation/create")


def retry(client, result, **params):
    answers = dict.fromkeys(result["inputRequests"], YES)
    state = result["requestState"]
    return client.request("tools/call", requestState=state, inputResponses=answers, **params)


def test_a_round_that_mcpd_runs_meets_a_new_rule(home):
    home.puppet(revision=MODERN)
    client = home.client(capabilities=ASKABLE)
    call = client.begin("p__ask", **QUESTION)
    question = client.expect("elicitation/create")
    home.puppet(revision=MODERN, tools={"deny": ["ask"]})
    home.run("reload")
    client.post(id=question["id"], result=YES)
    refusal = failure_of(client.result(call))
    assert "not allowed" in refusal and "earlier round" in refusal


def test_a_clients_retry_meets_a_new_rule(home):
    home.puppet(revision=MODERN, tools={"rate": "1/h"})
    client = home.client(revision=MODERN, capabilities=ASKABLE)
    asked = client.call("p__ask", **QUESTION)
    home.puppet(revision=MODERN, tools={"rate": "1/h", "ask": ["ask"]})
    home.run("reload")
    consent = retry(client, asked, name="p__ask", arguments=QUESTION)
    assert "Allow ask of p?" in json.dumps(consent["inputRequests"])
    assert value_of(retry(client, consent, name="p__ask", arguments=QUESTION)) == {"result": YES}
