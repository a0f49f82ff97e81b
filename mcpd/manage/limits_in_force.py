"""Says which of a unit's limits are really in force on this machine."""

from mcpd.base.paths import Paths
from mcpd.config.unit import Unit
from mcpd.confine.exposure import Fact
from mcpd.manage import daemon_control
from mcpd.manage.doctor.limits import Machine


def limit_facts(paths: Paths, unit: Unit) -> list[Fact]:
    if unit.url:
        return []
    limits = unit.limits
    is_polled, is_cpu_limited = _enforcement(paths)
    text = f"{limits.memory >> 20}M of memory, {limits.tasks} tasks, {limits.disk >> 20}M of home"
    if is_cpu_limited:
        text += f", {limits.cpu:g} cores"
    if is_polled:
        text += ", checked by polling"
    if not is_cpu_limited:
        text += ". CPU is not limited"
    return [Fact("Limits", text)]


def _enforcement(paths: Paths) -> tuple[bool, bool]:
    """Return whether memory and tasks are polled, and whether CPU is limited."""
    report = daemon_control.status_if_running(paths)
    if report:
        return report.daemon.limits == "watchdog", report.daemon.cpu_limited
    machine = Machine.read()  # The next daemon will get what systemd delegates.
    if not machine.session_bus or machine.delegated is None:
        return True, False
    return not {"memory", "pids"} <= machine.delegated, "cpu" in machine.delegated
