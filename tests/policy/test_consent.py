import pytest

from mcpd.config.values import Rate
from mcpd.policy.rate import RateLimiter
from tests.support import ERAS, MODERN, failure_of, value_of
from tests.support.questions import ASKABLE, NO, YES


def sent(client, prefix=""):
    return [m["params"]["name"] for m in client.value(f"{prefix}received", method="tools/call")][
        :-1
    ]


@pytest.mark.parametrize("revision", ERAS)
@pytest.mark.parametrize("server", ERAS)
def test_ask_puts_the_call_to_the_user(home, revision, server):
    home.puppet("p", server, tools={"ask": ["ec*"]})
    client = home.client(revision=revision, capabilities=ASKABLE)

    [question], result = client.converse("p__echo", NO, long="x" * 9000, to="a\u202eb\nAllow")
    message = question["params"]["message"]
    assert "echo of p" in message and "more characters" in message
    assert message.endswith('\n"to": "a<U+202E>b\\nAllow"')
    assert "did not allow" in failure_of(result) and sent(client, "p__") == []

    questions, result = client.converse("p__echo", YES, a=1)
    assert len(questions) == 1 and value_of(result) == {"a": 1}
    assert "refused" in home.run("audit", "--tool", "echo")


@pytest.mark.parametrize("revision", ERAS)
def test_a_client_that_cannot_ask_is_refused_however_it_calls(home, revision):
    home.puppet("p", tools={"ask": ["echo"]})
    client = home.client("p", revision=revision)
    assert "does not support elicitation" in failure_of(client.call("echo"))
    forged = {"requestState": "1", "inputResponses": {"question-1": YES}}
    assert "consent" in failure_of(client.request("tools/call", name="echo", **forged))
    assert "unknown tool" in client.error("tools/call", name="ECHO")["message"]
    assert sent(client) == []


@pytest.mark.parametrize("revision", ERAS)
@pytest.mark.parametrize("server", ERAS)
def test_a_servers_own_questions_are_not_another_call(home, revision, server):
    home.puppet("p", server, tools={"ask": ["ask"], "rate": "1/h"})
    client = home.client("p", revision=revision, capabilities=ASKABLE)
    params = {"message": "Its own", "requestedSchema": {"type": "object", "properties": {}}}
    questions, result = client.converse("ask", YES, method="elicitation/create", params=params)
    assert [each["params"]["message"][:7] for each in questions] == ["Allow a", "[p] Its"]
    assert value_of(result) == {"result": YES}


def test_a_rule_that_comes_while_the_user_is_asked_holds(home):
    home.puppet("p", tools={"ask": ["echo"]})
    client = home.client("p", capabilities=ASKABLE)
    call = client.begin("echo")
    question = client.expect("elicitation/create")
    home.puppet("p", tools={"deny": ["echo"]})
    home.run("reload")
    client.post(id=question["id"], result=YES)
    assert "not allowed" in failure_of(client.result(call))


@pytest.mark.parametrize("mode", ["list", "search"])
def test_a_profile_asks_about_the_real_tool(home, mode):
    home.puppet("p")
    home.settings(profiles={"work": {"units": ["p"], "ask": ["p__echo"], "mode": mode}})
    client = home.client("--profile", "work", revision=MODERN, capabilities=ASKABLE)
    wrapped = {"name": "p__echo", "arguments": {"a": 1}}
    tool, arguments = ("call_tool", wrapped) if mode == "search" else wrapped.values()
    [question], result = client.converse(tool, YES, **arguments)
    assert '"a": 1' in question["params"]["message"] and value_of(result) == {"a": 1}
    assert home.client().value("p__echo", a=1) == {"a": 1}


def test_a_rate_is_shared_by_all_clients(home):
    home.puppet("p", tools={"rate": "3/h"})
    one, other = home.client(), home.client("p", revision=MODERN)
    assert one.value("p__pid") and other.value("pid") and other.value("unlisted")
    assert "limited to 3/h" in failure_of(one.call("p__pid"))
    assert "try again in" in failure_of(other.call("pid"))


def test_no_window_has_more_calls_than_the_rate():
    meter, rate = RateLimiter(), Rate(2, "m")
    waits = [meter.admit(rate, now) for now in (0, 50, 55, 60, 61, 110)]
    assert waits == [0, 0, 5, 0, 49, 0]


@pytest.fixture
def three(home):
    home.puppet("notes", files={"read": [home.folder("notes")]})
    home.puppet("inbox", trifecta={"untrusted": True})
    home.puppet("post", trifecta={"outbound": True})
    units = ["notes", "inbox", "post"]
    profiles = {"wary": {"units": units, "trifecta": "ask"}, "calm": {"units": units[:2]}}
    home.settings(profiles=profiles)


@pytest.mark.parametrize("revision", ERAS)
def test_the_outbound_call_is_asked_once_the_other_two_were_touched(home, three, revision):
    client = home.client("--profile", "wary", revision=revision, capabilities=ASKABLE)
    for unit in ("post", "notes", "post", "inbox", "notes"):
        assert client.converse(f"{unit}__pid", NO)[0] == []
    [question], result = client.converse("post__pid", NO)
    assert "untrusted text (from inbox)" in question["params"]["message"]
    assert "did not allow" in failure_of(result)
    fresh = home.client("--profile", "wary", revision=revision, capabilities=ASKABLE)
    assert fresh.converse("post__pid", NO)[0] == []


def test_explain_shows_the_views_that_combine_all_three(home, three):
    views = home.run("explain")
    assert "`mcpd connect` combines private data (notes), untrusted text (inbox)" in views
    assert "wary` combines" in views and "calm" not in views and views.count("RISKY") == 1
    assert "private data: it reads your files" in home.run("explain", "notes")
    home.puppet("post", network={"allow": ["example.org"]}, trifecta={"outbound": False})
    assert "none combines" in home.run("explain")


def test_a_new_daemon_does_not_take_an_old_conversation_for_clean(home, three):
    client = home.client("--profile", "wary", capabilities=ASKABLE)
    client.value("notes__pid"), client.value("inbox__pid")
    home.kill(home.daemon())
    client.request("ping")
    assert len(client.converse("post__pid", NO)[0]) == 1


NOT_A_YES = [
    {"action": "accept"},
    *({"action": "accept", "content": content} for content in ({}, None, {"other": "yes"})),
    *({"action": "accept", "content": {"allow": value}} for value in ("no", "YES", True, ["yes"])),
    YES | {"action": "decline"},
]


@pytest.mark.parametrize("revision", ["2025-06-18", *ERAS])
@pytest.mark.parametrize("rule", [{"ask": ["p__echo"]}, {"trifecta": "ask"}])
def test_only_the_agreeing_value_passes(home, revision, rule):
    home.puppet(trifecta={"private": True, "untrusted": True, "outbound": True})
    home.settings(profiles={"wary": {"units": ["p"]} | rule})
    client = home.client("--profile", "wary", revision=revision, capabilities=ASKABLE)
    client.call("p__pid")
    for answer in NOT_A_YES:
        [question], result = client.converse("p__echo", answer)
        assert "did not allow" in failure_of(result), answer
    form = question["params"]["requestedSchema"]
    [(name, field)] = form["properties"].items()
    assert form["required"] == [name] and field["enum"] == ["no", "yes"] and "default" not in field
    assert value_of(client.converse("p__echo", YES, a=1)[1]) == {"a": 1}


def test_a_server_never_gets_the_answer_to_mcpds_question(home):
    home.puppet("p", MODERN, tools={"ask": ["ask"]})
    client = home.client("p", revision=MODERN, capabilities=ASKABLE)
    client.converse("ask", YES, method="roots/list", params={})
    _, retry, _ = client.value("received", method="tools/call")
    assert list(retry["params"]["inputResponses"]) == ["q"]


@pytest.mark.parametrize("revision", ERAS)
def test_a_servers_copy_of_the_question_is_labelled_and_allows_nothing(home, revision):
    home.puppet(tools={"ask": ["echo"]})
    client = home.client("p", revision=revision, capabilities=ASKABLE)
    [genuine], _ = client.converse("echo", NO)
    [copy], _ = client.converse("ask", YES, **genuine)
    assert copy["params"]["message"] == "[p] " + genuine["params"]["message"]
    assert "did not allow" in failure_of(client.converse("echo", NO)[1])


@pytest.mark.parametrize("edit", [{}, {"env": {"EDITION": 2}}])
def test_an_edit_does_not_hide_what_a_unit_has_brought(home, three, edit):
    client = home.client("--profile", "wary", capabilities=ASKABLE)
    client.value("notes__pid"), client.value("inbox__pid")
    home.puppet("inbox", **edit)
    home.run("reload")
    client.value("inbox__pid")
    [question], _ = client.converse("post__pid", NO)
    assert "untrusted text (from inbox)" in question["params"]["message"]


@pytest.mark.parametrize("revision", ERAS)
def test_a_first_call_is_not_its_own_hazard(home, revision):
    home.puppet("p", MODERN, trifecta={"private": True, "untrusted": True, "outbound": True})
    home.settings(profiles={"wary": {"units": ["p"], "trifecta": "ask"}})
    client = home.client("--profile", "wary", revision=revision, capabilities=ASKABLE)
    params = {"message": "Its own", "requestedSchema": {"type": "object", "properties": {}}}
    [question], _ = client.converse("p__ask", YES, method="elicitation/create", params=params)
    assert question["params"]["message"] == "[p] Its own"
