"""Builds the status of the daemon and its units, for `mcpd status` and the metrics."""

import os
import time
from collections.abc import Iterable, Sequence
from typing import NamedTuple, get_args

import trio

from mcpd import __version__
from mcpd.audit.statistics import BOUNDS
from mcpd.base.errors import Code, McpdError
from mcpd.config.document import Problem
from mcpd.packages.archived import archived_server
from mcpd.protocol.control import (
    Advice,
    DaemonStatus,
    ErrorReport,
    Incident,
    InstanceStatus,
    Latency,
    UnitState,
    UnitStatus,
)
from mcpd.router.router import Router
from mcpd.router.units import review
from mcpd.router.units.backend import Backend
from mcpd.router.units.entry import UnitEntry
from mcpd.supervisor import machine
from mcpd.supervisor.instance import FailureKind

# A unit has a state in each workspace. It shows the one that comes first in this list.
STATES: tuple[UnitState, ...] = get_args(UnitState)

_STARTED = time.time()


class _Condition(NamedTuple):
    state: UnitState
    reason: str | None = None
    causes: Sequence[ErrorReport] = ()


def describe_daemon(router: Router, http_url: str | None, http_problem: str | None) -> DaemonStatus:
    registry = router.registry
    problems = [str(problem) for problem in registry.snapshot.settings_problems]
    causes = [_report(problem) for problem in registry.snapshot.settings_problems]
    if http_problem:
        problems.append(http_problem)
        fix = f"change [http] in {registry.paths.settings}"
        causes.append(ErrorReport(Code.CANNOT_LISTEN, http_problem, fix))
    return DaemonStatus(
        pid=os.getpid(),
        version=__version__,
        socket=str(registry.paths.socket),
        cgroup=str(registry.cgroups.root) if registry.cgroups.root else None,
        limits="kernel" if registry.cgroups.enforces_limits else "watchdog",
        cpu_limited=registry.cgroups.limits_cpu,
        clients=len(router.conversations),
        since=_STARTED,
        time=time.time(),
        http=http_url,
        problems=problems,
        causes=causes,
    )


def describe_units(router: Router, entries: Iterable[UnitEntry]) -> list[UnitStatus]:
    owners = review.tool_owners(router.registry.entries.values())
    return [_describe_unit(entry, owners) for entry in entries]


def _describe_unit(entry: UnitEntry, owners: review.Owners) -> UnitStatus:
    unit = entry.declared.unit
    condition = _unit_condition(entry)
    instances = _describe_instances(entry)
    statistics = entry.unit_log.audit_log.totals()
    pins_problem = review.problem(entry)
    archived = archived_server(unit.command) if unit else None
    return UnitStatus(
        name=entry.name,
        description=unit.description if unit else "",
        file=str(entry.declared.file),
        state=condition.state,
        since=entry.unit_log.since,
        reason=condition.reason,
        causes=condition.causes,
        held=len(review.held(entry)),
        flagged=len(review.flagged(entry, owners)),
        requests=len(entry.requests.queue.unanswered(entry.name)),
        pins_problem=ErrorReport.of(pins_problem) if pins_problem else None,
        memory=max((each.memory for each in instances if each.memory), default=None),
        memory_limit=int(unit.limits.memory) if unit and unit.command else None,
        calls=statistics.calls,
        errors=statistics.errors,
        restarts=statistics.restarts,
        outcomes=statistics.outcomes,
        latency=Latency(BOUNDS, statistics.buckets, statistics.seconds),
        sent=statistics.sent,
        received=statistics.received,
        stderr=_last_stderr(entry),
        broken_edit=_file_problems(entry) if unit else None,
        left_out=review.left_out(entry),
        incidents=[Incident(when, text) for when, text in entry.unit_log.incidents],
        refused=[Advice(hint.refused, hint.command) for hint in entry.unit_log.hints],
        archived=Advice(archived.warning, archived.move(entry.name)) if archived else None,
        instances=instances,
    )


def _describe_instances(entry: UnitEntry) -> list[InstanceStatus]:
    return [
        InstanceStatus(
            pid=run.instance.pid,
            revision=run.instance.server_info.revision if run.ready else None,
            shared=not run.private,
            clients=len(run.users),
            calls=run.handler.calls,
            memory=run.instance.usage.memory if run.instance.usage else None,
            workspace=str(backend.workspace) if backend.workspace else None,
        )
        for backend in entry.all_backends()
        for run in backend.service.runs
        if (run.instance.pid or not backend.unit.command) and not run.instance.exit_reason
    ]


def _last_stderr(entry: UnitEntry) -> Sequence[str]:
    """Return what the server last wrote before a quarantine, or else before a failure."""
    for quarantine in entry.quarantines.all():
        if quarantine.stderr:
            return quarantine.stderr
    for backend in entry.backends.values():
        failure = backend.service.last_failure
        if failure and failure.stderr:
            return failure.stderr
    return ()


def _file_problems(entry: UnitEntry) -> str | None:
    return "\n".join(map(str, entry.declared.problems)) or None


def _report(problem: Problem) -> ErrorReport:
    return ErrorReport(problem.code, f"{problem.file}:{problem.line}: {problem.cause}", problem.fix)


def _unit_condition(entry: UnitEntry) -> _Condition:
    unit = entry.declared.unit
    if unit is None:
        causes = [_report(problem) for problem in entry.declared.problems]
        return _Condition("invalid", _file_problems(entry), causes)
    if not unit.enabled:
        return _Condition("disabled")
    conditions = [_backend_condition(backend) for backend in entry.backends.values()]
    conditions.append(_Condition("stopped" if entry.stopped else "idle"))
    conditions += [_Condition("quarantined", each.reason) for each in entry.quarantines.all()]
    return min(conditions, key=lambda condition: STATES.index(condition.state))


def _backend_condition(backend: Backend) -> _Condition:
    service = backend.service
    match service.state:
        case machine.Quarantined(reason):
            return _Condition("quarantined", reason)
        case machine.Stopped():
            return _Condition("stopped")
        case machine.Backoff(until=until, reason=reason):
            delay = until - trio.current_time()
            return _Condition("backoff", f"{reason}; next start in {delay:.1f} s")
    live = [run for run in service.runs if not run.instance.exit_reason]
    if live:
        return _Condition("running" if any(run.ready for run in live) else "starting")
    failure = service.last_failure
    if failure is None:
        return _Condition("idle")
    error = failure.error or McpdError(failure.cause)
    if failure.kind is FailureKind.SETUP:
        cause = ErrorReport(Code.START_FAILED, error.cause, error.fix)
        return _Condition("invalid", failure.cause, [cause])
    if failure.kind is FailureKind.SIGN_IN:
        cause = ErrorReport(Code.NEEDS_SIGN_IN, error.cause, error.fix)
        return _Condition("signed-out", failure.cause, [cause])
    return _Condition("idle", f"last failure: {failure.cause}")
