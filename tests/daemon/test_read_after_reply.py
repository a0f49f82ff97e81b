"""Once a client or a command has its reply, every command sees what led to that reply."""

import json
import subprocess
import sys

import httpx
import psutil
import pytest

from mcpd.base.paths import Paths
from mcpd.manage import daemon_client
from tests.support import WAIT_TIMEOUT, eventually
from tests.support.audit import audit, calls
from tests.support.home import is_alive

NEVER_FLUSHING = """
from mcpd.__main__ import main
from mcpd.audit import writer

assert writer._FLUSH_INTERVAL
writer._FLUSH_INTERVAL = 3600
main()
"""


@pytest.fixture
def home(home):
    """This daemon's timer never writes a batch, so a reader that relies on it fails every time."""
    home.puppet()
    home.settings(http={"listen": "127.0.0.1:0", "auth": "same-user"})
    command = [sys.executable, "-c", NEVER_FLUSHING, "serve"]
    with subprocess.Popen(command, env=home.environment, stderr=subprocess.DEVNULL) as daemon:
        try:
            eventually((home.mcpd / "mcpd.sock").exists)
            yield home
        finally:
            daemon.terminate()


def control(home, verb, **params):
    """A command would take so long to start that it would hide a race."""
    return daemon_client.control(Paths.find(str(home.mcpd)), verb, **params)


def test_audit_shows_ended_calls_open_calls_and_events(home):
    client = home.client()
    client.begin("p__hold")
    client.call("p__echo")
    assert [(each["tool"], each["outcome"]) for each in calls(home)] == [
        ("hold", "open"),
        ("echo", "ok"),
    ]
    client.call("p__crash")
    assert "failed" in [each["outcome"] for each in audit(home, "--topic", "state")]


def test_audit_shows_the_last_calls_of_a_removed_unit(home):
    client = home.client()
    client.call("p__echo")
    (home.mcpd / "units/p.toml").unlink()
    assert [each["tool"] for each in calls(home)] == ["echo"]


def test_the_last_records_are_written_at_shutdown(home):
    home.client().call("p__echo")
    home.run("shutdown")
    assert [each["tool"] for each in calls(home)] == ["echo"]
    assert audit(home, "--topic", "state")[-1]["outcome"] == "ended"


def test_audit_still_prints_while_the_daemon_is_frozen(home):
    home.client().call("p__echo")
    daemon = home.daemon()
    daemon.suspend()
    try:
        output = home.run("audit", "--topic", "call")
    finally:
        daemon.resume()
    assert "may be missing" in output and "echo ok" in output


def test_status_and_metrics_count_a_call_that_was_just_answered(home):
    url = home.status()["daemon"]["http"].replace("/mcp", "/metrics")
    client = home.client()
    client.call("p__echo")
    metrics = httpx.get(url, timeout=WAIT_TIMEOUT, trust_env=False).text
    assert 'mcpd_calls_total{unit="p",outcome="ok"} 1\n' in metrics
    client.call("p__crash")
    [unit] = control(home, "status")["units"]
    assert (unit["calls"], unit["errors"], unit["instances"]) == (2, 1, [])


def test_the_log_has_what_a_server_printed_before_its_reply(home):
    client = home.client("p")
    for number in range(50):
        code = f"print('line {number}', file=sys.stderr, flush=True)"
        client.call("evaluate", code=code)
        assert home.log("p").endswith(f": line {number}\n")
    last = home.run("logs", "p", "--json").splitlines()[-1]
    assert json.loads(last)["text"].endswith("line 49")


def test_stop_waits_for_an_instance_from_before_an_edit(home):
    client = home.client("p")
    client.call("evaluate", code="bool(__import__('atexit').register(__import__('time').sleep, 1))")
    client.begin("hold")
    client.call("echo")
    [pid] = home.pids("p")
    old = psutil.Process(pid)
    home.puppet(env={"EDITED": "yes"})
    control(home, "stop", unit="p")
    assert not is_alive(old)
