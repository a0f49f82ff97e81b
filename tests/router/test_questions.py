"""Elicitation, sampling and roots, between clients and servers of either era."""

import itertools
import time

import pytest

from tests.support import ERAS, LEGACY, MODERN, eventually, failure_of, text_of, value_of
from tests.support.questions import ABLE, ACCEPT, FORM

pairings = pytest.mark.parametrize(("era", "server"), list(itertools.product(ERAS, ERAS)))
PAGE = {"mode": "url", "message": "Sign in", "url": "https://example.org/login"}
ROOTS = {"method": "roots/list", "params": {}}


@pairings
def test_a_form_names_its_unit_and_its_answer_arrives(home, era, server):
    home.puppet(revision=server)
    client = home.client(revision=era, capabilities=ABLE)
    [question], result = client.converse("p__ask", ACCEPT, **FORM)
    assert question["params"]["message"] == "[p] Branch?"
    assert value_of(result) == {"result": ACCEPT}
    if server == LEGACY:  # the call is never sent again
        assert len(client.value("p__received", method="tools/call")) == 2


@pairings
def test_a_url_has_an_elicitation_id_only_for_a_legacy_client(home, era, server):
    home.puppet(revision=server)
    page = PAGE | ({"elicitationId": "e1"} if server == LEGACY else {})
    client = home.client(revision=era, capabilities=ABLE)
    [question], result = client.converse("p__ask", {"action": "accept"}, **FORM | {"params": page})
    assert question["params"]["url"] == PAGE["url"]
    assert ("elicitationId" in question["params"]) == (era == LEGACY)
    assert value_of(result) == {"result": {"action": "accept"}}


@pairings
def test_sampling_cannot_draw_in_other_units_context(home, era, server):
    home.puppet(revision=server)
    turn = {"role": "user", "content": {"type": "text", "text": "Hello"}}
    params = {"messages": [turn], "maxTokens": 9, "includeContext": "thisServer"}
    sample = {"role": "assistant", "content": {"type": "text", "text": "Hi"}, "model": "m"}
    client = home.client(revision=era, capabilities=ABLE)
    [question], result = client.converse(
        "p__ask", sample, method="sampling/createMessage", params=params
    )
    assert question["params"] == params | {"includeContext": "none", "_meta": {"mcpd/unit": "p"}}
    assert value_of(result) == {"result": sample}


@pairings
@pytest.mark.parametrize("has_roots", [True, False])
def test_a_server_hears_only_of_roots_that_it_can_see(home, era, server, has_roots):
    granted, inner, hidden = map(home.folder, ("user/granted", "user/granted/in", "user/hidden"))
    home.puppet(revision=server, files={"read": [granted]})
    client = home.client(revision=era, capabilities={"roots": {}} if has_roots else {})
    offered = {"roots": [{"uri": hidden.as_uri()}, {"uri": inner.as_uri()}]}
    _, result = client.converse("p__ask", offered, **ROOTS)
    told = [root["uri"] for root in value_of(result)["result"]["roots"]]
    assert told == [(inner if has_roots else granted).as_uri()]


@pytest.mark.parametrize(("era", "server"), [(LEGACY, LEGACY), (LEGACY, MODERN), (MODERN, LEGACY)])
def test_a_client_that_cannot_be_asked_gets_a_clean_failure(home, era, server):
    home.puppet(revision=server)
    client = home.client(revision=era)
    assert "the client does not support elicitation" in text_of(client.call("p__ask", **FORM))
    assert client.unprompted() == []


def test_only_capabilities_that_mcpd_can_deliver_are_declared(home):
    home.puppet()
    offered = {"sampling": {}, "experimental": {"x": {}}, "tasks": {}, "extensions": {"x/y": {}}}
    [opening] = home.client(capabilities=offered).value("p__received", method="initialize")
    assert opening["params"]["capabilities"] == {"sampling": {}}


def test_rounds_for_a_legacy_client_repeat_but_not_for_ever(home):
    home.puppet(revision=MODERN)
    client = home.client(capabilities=ABLE)
    questions, result = client.converse("p__ask", ACCEPT, **FORM, rounds=3)
    assert len(questions) == 3 and value_of(result) == {"result": ACCEPT}
    _, result = client.converse("p__ask", ACCEPT, **FORM, rounds=10**6)
    assert "over 100 times" in failure_of(result)


def test_a_clients_error_fails_the_call_of_a_modern_server(home):
    home.puppet(revision=MODERN)
    client = home.client(capabilities=ABLE)
    call = client.begin("p__ask", **FORM)
    client.post(
        id=client.expect("elicitation/create")["id"], error={"code": -1, "message": "no way"}
    )
    assert "no way" in failure_of(client.result(call))


def test_a_malformed_answer_fails_the_question(home):
    home.puppet()
    client = home.client(capabilities=ABLE)
    call = client.begin("p__ask", **FORM)
    client.post(id=client.expect("elicitation/create")["id"], result=None)
    assert "invalid message" in value_of(client.result(call))["error"]["message"]


def test_suspended_state_is_single_use_and_bound_to_caller_and_request(home):
    home.puppet(share="all")
    client, thief = (home.client(revision=MODERN, capabilities=ABLE) for _ in range(2))
    parked = client.call("p__ask", **FORM)
    retry = {
        "name": "p__ask",
        "arguments": FORM,
        "requestState": parked["requestState"],
        "inputResponses": dict.fromkeys(parked["inputRequests"], ACCEPT),
    }
    assert len(parked["requestState"]) >= 40
    assert thief.error("tools/call", **retry)["code"] == -32602
    assert client.error("tools/call", **retry | {"arguments": {}})["code"] == -32602
    assert value_of(client.request("tools/call", **retry)) == {"result": ACCEPT}
    assert client.error("tools/call", **retry)["code"] == -32602


def test_the_suspended_call_of_a_client_that_goes_is_given_up(home):
    home.puppet(share="all")
    leaving, staying = home.client(revision=MODERN, capabilities=ABLE), home.client()
    leaving.call("p__ask", **FORM)
    leaving.close()
    assert eventually(lambda: staying.value("p__received", method="notifications/cancelled"))
    assert eventually(lambda: staying.value("p__evaluate", code="not asked")["value"])


@pytest.mark.parametrize("era", ERAS)
def test_two_clients_on_a_shared_legacy_server_never_get_each_others_question(home, era):
    home.puppet(share="all")
    asker, bystander = (home.client(revision=era, capabilities=ABLE) for _ in range(2))
    waiting = bystander.begin("p__hold")
    bystander.call("p__echo")

    questions, result = asker.converse("p__ask", ACCEPT, **FORM)
    assert questions == [] and "cannot tell which client" in value_of(result)["error"]["message"]
    asker.call("p__release")
    bystander.result(waiting)
    assert bystander.unprompted() == []


@pytest.mark.parametrize("era", ERAS)
@pytest.mark.parametrize("use", ["call", "subscription"])
def test_a_shared_server_asks_nobody_once_it_has_heard_from_two_clients(home, era, use):
    resources = [{"uri": "note://a", "name": "a"}]
    home.puppet(share="all", options={"resources": resources})
    asker, other = home.client(revision=era, capabilities=ABLE), home.client()
    assert len(asker.converse("p__ask", ACCEPT, **FORM)[0]) == 1
    if use == "call":
        other.call("p__echo")
    else:
        other.request("resources/subscribe", uri="note://a")
    other.close()
    turn = {"role": "user", "content": {"type": "text", "text": "Hello"}}
    sampling = {"method": "sampling/createMessage", "params": {"messages": [turn], "maxTokens": 9}}
    for question in FORM, sampling, ROOTS:
        assert asker.converse("p__ask", ACCEPT, **question)[0] == []


def test_a_cancelled_call_may_still_be_the_one_that_asks(home):
    home.puppet(share="all")
    gone, other = (home.client(capabilities=ABLE) for _ in range(2))
    ident = gone.begin("p__hold")
    gone.call("p__echo")
    gone.notify("cancelled", requestId=ident)
    gone.unprompted()
    assert other.converse("p__ask", ACCEPT, **FORM)[0] == []


def test_time_spent_waiting_for_a_person_is_not_a_hang(home):
    home.puppet(limits={"call_timeout": "1s"})
    client = home.client(capabilities=ABLE)
    call = client.begin("p__ask", **FORM)
    question = client.expect("elicitation/create")
    time.sleep(1.5)
    client.post(id=question["id"], result=ACCEPT)
    assert value_of(client.result(call)) == {"result": ACCEPT}


def test_the_url_error_of_a_legacy_server_becomes_a_question_for_a_modern_client(home):
    home.puppet()
    data = {"elicitations": [PAGE | {"elicitationId": "e1"}]}
    error = {"code": -32042, "message": "sign in", "data": data}
    assert (
        home.client(capabilities=ABLE).error(
            "tools/call", name="p__fail", arguments={"error": error}
        )
        == error
    )

    client = home.client(revision=MODERN, capabilities=ABLE)
    [question], result = client.converse("p__fail", {"action": "decline"}, error=error)
    assert question["params"]["url"] == PAGE["url"]
    assert "declined" in failure_of(result)
