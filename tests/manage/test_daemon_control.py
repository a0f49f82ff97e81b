"""Control requests and their typed replies, against a real daemon."""

import json

import pytest

from mcpd.base.errors import Code, McpdError
from mcpd.base.paths import Paths
from mcpd.manage import daemon_client, daemon_control

RELEASED_DAEMON_FIELDS = "pid version socket cgroup limits hosts since time http problems"
RELEASED_UNIT_FIELDS = (
    "name description file state since reason held flagged memory memory_limit calls errors"
    " restarts outcomes latency sent received stderr broken_edit incidents refused instances"
)
RELEASED_INSTANCE_FIELDS = "pid revision shared hosts calls memory workspace"


@pytest.fixture
def paths(home):
    home.status()  # so that the daemon has the test's environment
    return Paths.find(str(home.mcpd))


def test_status_json_keeps_the_released_fields(home):
    home.puppet()
    home.run("start", "p")
    report = json.loads(home.run("status", "--json"))
    [unit] = report["units"]
    assert report.keys() == {"daemon", "units", "outside"}
    assert report["daemon"].keys() >= set(RELEASED_DAEMON_FIELDS.split())
    assert unit.keys() >= set(RELEASED_UNIT_FIELDS.split())
    assert unit["instances"][0].keys() >= set(RELEASED_INSTANCE_FIELDS.split())


def test_a_units_problem_has_a_code_a_cause_and_a_fix(home, paths):
    home.unit("missing", command=["no-such-program"])
    home.puppet("unset", secrets={"TOKEN": {}})
    with pytest.raises(McpdError, match="did not start"):
        daemon_control.start_unit(paths, "unset")

    [missing], [unset] = (unit.causes for unit in daemon_control.status(paths).units)
    assert missing.code == Code.PROGRAM_NOT_FOUND and "missing.toml:1" in missing.cause
    assert unset.fix == "run `mcpd secret set unset TOKEN`" and unset.fix not in unset.cause


def test_a_refusal_keeps_its_code_and_its_fix(home, paths):
    home.puppet()
    home.puppet("off", enabled=False)
    daemon_control.change_unit(paths, "quarantine", "p")
    with pytest.raises(McpdError) as quarantined:
        daemon_control.start_unit(paths, "p")
    with pytest.raises(McpdError) as disabled:
        daemon_control.start_unit(paths, "off")
    assert quarantined.value.fix == "run `mcpd release p` first"
    assert disabled.value.code is Code.DISABLED


def test_a_slow_request_outlasts_the_ping_timeout(home, paths, monkeypatch):
    monkeypatch.setattr(daemon_client, "_PING_INTERVAL", 0.05)
    monkeypatch.setattr(daemon_client, "PING_TIMEOUT", 1)
    home.puppet(options={"at_start": "__import__('time').sleep(1.5)"})
    assert daemon_control.start_unit(paths, "p").state == "running"
