"""A client that cannot elicit makes a call that needs a yes, and a terminal answers."""

import contextlib
import json
import os
import select

import pytest

from tests.support import ERAS, eventually, failure_of, value_of
from tests.support.questions import ASKABLE


def waiting(home):
    units = json.loads(home.run("review", "--json"))
    return [request for unit in units for request in unit["requests"]]


@contextlib.contextmanager
def at_terminal(home, *words):
    """Run a command on a terminal. Yield a function that waits for a text, and then types."""
    ours, theirs = os.openpty()
    process = home.spawn(*words, stdin=theirs, stdout=theirs)

    def after(text, keys=b""):
        seen = b""
        while text.encode() not in seen:
            assert select.select([ours], [], [], 20)[0], seen
            seen += os.read(ours, 65536)
        os.write(ours, keys)

    try:
        yield after
        os.write(ours, b"q")
        assert process.wait(20) == 0
    finally:
        process.kill()
        process.communicate()
        os.close(ours)
        os.close(theirs)


@pytest.fixture
def asking(home):
    home.puppet("p", tools={"ask": ["echo"]})


def test_after_approve_the_same_call_passes_once(home, asking):
    client = home.client("p")
    assert "`mcpd approve p`" in failure_of(client.call("echo", a=1))
    assert "1 request waiting" in home.run("status")
    assert "has been reviewed" in home.run("approve", "p", status=1)
    assert '"a": 1' in home.run("review")
    failure_of(client.call("echo", a=2))  # This one comes after the review.
    assert home.run("approve", "p").count("Yes") == 1

    failure_of(client.call("echo", a=2))
    failure_of(home.client("p").call("echo", a=1))
    assert client.value("echo", a=1) == {"a": 1}
    failure_of(client.call("echo", a=1))


def test_a_yes_reaches_the_next_run_of_a_command(home, asking):
    home.run("call", "p__echo", status=1)
    [request] = waiting(home)
    assert (request["kind"], request["subject"]) == ("rule", "echo")
    home.run("approve", "p", request["id"])
    home.run("call", "p__echo")


@pytest.mark.parametrize("revision", ERAS)
def test_an_answer_in_a_terminal_withdraws_the_clients_question(home, asking, revision):
    client = home.client("p", revision=revision, capabilities=ASKABLE)
    call = client.begin("echo")
    eventually(lambda: waiting(home))
    assert "No." in home.run("deny", "p")
    result = client.result(call)
    if "requestState" in result:
        result = client.request(
            "tools/call", name="echo", arguments={}, requestState=result["requestState"]
        )
    else:
        client.expect("notifications/cancelled")
    assert "did not allow" in failure_of(result) and waiting(home) == []


@pytest.mark.parametrize("command", [["top"], ["review", "--watch"]])
def test_a_call_waits_for_an_open_terminal(home, asking, command):
    client = home.client("p")
    failure_of(client.call("echo", first=1))
    with at_terminal(home, *command) as after:
        after("Press n for no, y for yes", b"n")
        after("No.")
        call = client.begin("echo", second=2)
        after('"second": 2', b"y")
        assert value_of(client.result(call)) == {"second": 2}
