"""Checks whether the kernel enforces the limits on memory, CPU and tasks, and if not, why."""

import contextlib
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from mcpd.manage.doctor.verdict import Verdict
from mcpd.systemd.manager import SystemdError, runtime_folder, show

_CGROUPS = Path("/sys/fs/cgroup")
_NEEDED = frozenset(("cpu", "memory", "pids"))
_CONTAINER_MARKS = ("/.dockerenv", "/run/.containerenv", "/run/systemd/container")
_DELEGATE = (
    "run `sudo systemctl edit user@.service`, put `Delegate=cpu memory pids` under [Service],"
    " and reboot"
)


@dataclass(frozen=True)
class Machine:
    """The facts about this machine that decide whether limits can be enforced."""

    wsl: bool
    container: bool
    systemd: bool
    controllers: frozenset[str] | None  # None unless cgroup v2 is the only hierarchy
    delegated: frozenset[str] | None  # None unless the user's systemd answers
    session_bus: bool

    @classmethod
    def read(cls) -> Self:
        delegated = None
        with contextlib.suppress(SystemdError):
            group = "".join(show("ControlGroup")).lstrip("/")
            delegated = _controllers(_CGROUPS / group) or frozenset()
        return cls(
            wsl="microsoft" in os.uname().release.lower(),
            container=any(map(os.path.exists, _CONTAINER_MARKS)),
            systemd=os.path.isdir("/run/systemd/system"),
            controllers=_controllers(_CGROUPS),
            delegated=delegated,
            session_bus=os.path.exists(runtime_folder() / "bus"),
        )


def _controllers(group: Path) -> frozenset[str] | None:
    try:
        return frozenset((group / "cgroup.controllers").read_text().split())
    except OSError:
        return None


def judge(enforcer: str, machine: Machine) -> Verdict:
    """`enforcer` is what the daemon reports: "kernel" or "watchdog"."""
    if enforcer != "kernel":
        cause, fix = _obstacle(machine)
        detail = f"{cause}, so mcpd's watchdog polls memory and tasks, and CPU is not limited"
        return Verdict("warning", detail, fix)
    if machine.delegated is not None and "cpu" not in machine.delegated:
        return Verdict("warning", "the kernel limits memory and tasks, but not CPU", _DELEGATE)
    return Verdict("ok", "the kernel limits each server's memory, CPU and tasks")


def _obstacle(machine: Machine) -> tuple[str, str | None]:
    """Return the first thing that is missing, and its fix. The most basic needs come first."""
    if not machine.systemd and machine.container:  # a container may itself run in WSL
        return "this container has no systemd", None
    if not machine.systemd and machine.wsl:
        fix = "put `systemd=true` under [boot] in /etc/wsl.conf, and run `wsl.exe --shutdown`"
        return "this WSL distribution runs without systemd", fix
    if not machine.systemd:
        return "this machine runs without systemd", None
    if machine.controllers is None:
        if machine.wsl:
            fix = "put `kernelCommandLine=cgroup_no_v1=all` under [wsl2] in .wslconfig"
        else:
            fix = "boot with systemd.unified_cgroup_hierarchy=1"
        return "the controllers belong to cgroup v1, which cannot be delegated", fix
    absent = " ".join(sorted(_NEEDED - machine.controllers))
    if absent:
        switch = "boot with cgroup_enable=memory" if absent == "memory" else None
        return f"the kernel offers no controller for {absent}", switch
    if machine.delegated is None:
        fix = "run `loginctl enable-linger`, then `mcpd shutdown && mcpd status`"
        return "your user has no systemd of its own running", fix
    not_delegated = " ".join(sorted(_NEEDED - machine.delegated))
    if not_delegated:
        return f"systemd does not delegate {not_delegated} to users", _DELEGATE
    if not machine.session_bus:
        return (
            "there is no session bus, so mcpd cannot ask systemd for a cgroup",
            "run `mcpd install`",
        )
    return "the daemon started without a delegated cgroup", "run `mcpd install`"
