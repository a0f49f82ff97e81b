"""Servers that fail, under a real daemon."""

import pytest

from tests.support import ERAS, eventually, failure_of, value_of


@pytest.mark.parametrize("server", ERAS)
def test_calls_open_at_a_crash_fail_at_once_and_are_never_replayed(home, server):
    home.puppet(revision=server)
    client = home.client()
    held = client.begin("p__hold")
    client.call("p__crash")

    said = failure_of(client.result(held))
    assert all(
        part in said for part in ("p did not", "status 3", "may have taken effect", "mcpd logs")
    )
    assert len(client.value("p__received", method="tools/call")) == 1


def test_a_burst_of_crashes_means_quarantine_until_release(home):
    home.puppet(restart={"burst": 2})
    home.puppet("neighbour")
    client = home.client()
    listed, neighbour = client.names(), client.value("neighbour__pid")
    for _ in range(3):
        assert "status 3" in failure_of(client.call("p__crash"))

    assert "mcpd release p" in failure_of(client.call("p__echo"))
    status = home.status("p")
    assert (status["state"], status["instances"]) == ("quarantined", [])
    assert status["stderr"] == ["last words"]
    assert "release" in home.run("start", "p", status=1)
    assert (client.names(), client.value("neighbour__pid")) == (listed, neighbour)
    home.run("release", "p")
    assert client.value("p__echo", back=True) == {"back": True}


def test_a_crashed_server_waits_out_its_backoff(home):
    home.puppet(restart={"delay": "1h", "max_delay": "1h"})
    client = home.client()
    client.call("p__crash")
    waiting = client.begin("p__echo")
    assert home.status("p")["state"] == "backoff"
    home.run("start", "p")
    assert value_of(client.result(waiting)) == {}


def test_a_server_that_dies_at_start_says_why(home):
    home.puppet(options={"at_start": "sys.exit('no API key')"})
    assert "no API key" in failure_of(home.client().call("p__echo"))


def test_a_server_that_never_opens_is_timed_out(home):
    options = {"at_start": "import time; time.sleep(600)"}
    home.puppet(options=options, limits={"start_timeout": "1s"}, restart={"burst": 0})
    assert "start_timeout" in failure_of(home.client().call("p__echo"))


def test_a_call_times_out_unless_it_makes_progress(home):
    home.puppet(limits={"call_timeout": "1s"})
    client = home.client()
    assert "call_timeout" in failure_of(client.call("p__hold"))
    slow = "import time\nfor _ in range(8): time.sleep(0.2); Tools.progress(request, 1)\n'done'"
    done = client.request(
        "tools/call", name="p__evaluate", arguments={"code": slow}, _meta={"progressToken": 1}
    )
    assert value_of(done) == {"value": "done"}


def test_a_line_over_the_limit_ends_the_server(home):
    home.puppet(limits={"message": "64K"})
    client = home.client()
    assert "message limit" in failure_of(client.call("p__evaluate", code="'x' * 70_000"))
    assert client.value("p__echo") == {}


def test_banners_and_stderr_go_to_the_log_as_inert_text(home):
    noise = (
        "print('Welcome!', flush=True); print('x' * 10**6, '\\n\\x1b[2Jwarned', file=sys.stderr)"
    )
    home.puppet(options={"at_start": noise})
    client = home.client()
    assert client.value("p__echo") == {} and client.unprompted() == []
    logged = home.run("logs", "p")
    assert "Welcome!" in logged and "\\u001b[2Jwarned" in logged and "\x1b" not in logged


def test_a_log_line_with_the_id_of_a_call_is_not_its_answer(home):
    home.puppet()
    code = "print(json.dumps({'id': request['id'], 'result': {}}), flush=True)\n'real'"
    assert home.client().value("p__evaluate", code=code) == {"value": "real"}


def test_a_server_that_does_not_read_stalls_no_other(home):
    home.puppet("deaf")
    home.puppet()
    client = home.client()
    client.call("deaf__echo")
    client.begin("deaf__evaluate", code="import time\ntime.sleep(600)")
    for _ in range(8):
        client.begin("deaf__echo", text="x" * 10**6)
    assert client.value("p__echo") == {}


def test_stop_start_and_restart(home):
    home.puppet(share="all")
    client = home.client()
    client.call("p__echo")
    assert home.run("stop", "p") == "p is stopped.\n"
    assert "mcpd start p" in failure_of(client.call("p__echo"))
    assert home.run("start", "p") == "p is running.\n"
    [pid] = home.pids("p")
    home.run("restart", "p")
    assert home.pids("p") not in ([], [pid])
    assert client.value("p__echo") == {}


def test_a_unit_that_starts_always_needs_no_client(home):
    home.puppet(start="always")
    eventually(lambda: home.status("p")["state"] == "running")
