import dataclasses

import pytest

from mcpd.manage.doctor.limits import Machine, judge

ALL = frozenset(("cpu", "io", "memory", "pids"))
DESKTOP = Machine(
    wsl=False, container=False, systemd=True, controllers=ALL, delegated=ALL, session_bus=True
)


@pytest.mark.parametrize(
    ("facts", "cause", "fix"),
    [
        ({"systemd": False, "container": True, "wsl": True}, "this container", None),
        ({"systemd": False, "wsl": True}, "this WSL distribution", "/etc/wsl.conf"),
        ({"systemd": False}, "without systemd", None),
        ({"controllers": None}, "cgroup v1", "unified_cgroup_hierarchy"),
        ({"controllers": None, "wsl": True}, "cgroup v1", ".wslconfig"),
        ({"controllers": ALL - {"memory"}}, "no controller for memory", "cgroup_enable=memory"),
        ({"delegated": None, "session_bus": False}, "no systemd of its own", "enable-linger"),
        ({"delegated": frozenset(["pids"])}, "does not delegate cpu memory", "user@.service"),
        ({"session_bus": False}, "no session bus", "mcpd install"),
        ({}, "without a delegated cgroup", "mcpd install"),
    ],
)
def test_the_watchdog_is_explained_by_the_first_thing_that_is_missing(facts, cause, fix):
    verdict = judge("watchdog", dataclasses.replace(DESKTOP, **facts))
    assert verdict.status == "warning" and cause in verdict.detail and "watchdog" in verdict.detail
    assert fix in verdict.fix if fix else verdict.fix is None


def test_kernel_limits_are_whole_only_with_the_cpu_controller():
    assert judge("kernel", DESKTOP).status == "ok"
    older = judge("kernel", dataclasses.replace(DESKTOP, delegated=ALL - {"cpu"}))
    assert older.status == "warning" and "Delegate=cpu" in older.fix
