"""What `mcpd status` reports. The JSON form of these is part of the interface."""

import os
import time
from collections.abc import Iterable

import trio

from mcpd import __version__
from mcpd.audit.statistics import BOUNDS, CallStatistics
from mcpd.packages.archived import archived_server
from mcpd.protocol.messages import Json
from mcpd.router import review
from mcpd.router.backend import Backend
from mcpd.router.entry import Entry
from mcpd.router.router import Router
from mcpd.supervisor import machine
from mcpd.supervisor.instance import FailureKind

# A unit has a state in each workspace, and shows the one that most needs attention.
_URGENCY = (
    "quarantined",
    "invalid",
    "signed-out",
    "backoff",
    "running",
    "starting",
    "stopped",
    "idle",
)
STATES = (*_URGENCY, "disabled")

_STARTED = time.time()


def describe_daemon(router: Router) -> Json:
    registry = router.registry
    return {
        "pid": os.getpid(),
        "version": __version__,
        "socket": str(registry.paths.socket),
        "cgroup": registry.cgroups.root and str(registry.cgroups.root),
        "limits": "kernel" if registry.cgroups.enforces_limits else "watchdog",
        "hosts": len(router.callers),
        "since": _STARTED,
        "time": time.time(),
    }


def describe_units(router: Router, entries: Iterable[Entry]) -> list[Json]:
    owners = review.tool_owners(router.registry.entries.values())
    return [_describe_unit(entry, owners) for entry in entries]


def _describe_unit(entry: Entry, owners: review.Owners) -> Json:
    unit, backends = entry.declared.unit, entry.backends.values()
    state: str
    reason: str | None
    if unit is None:
        state, reason = "invalid", "\n".join(map(str, entry.declared.problems))
    elif not unit.enabled:
        state, reason = "disabled", None
    else:
        states = [*map(_state, backends), ("stopped" if entry.stopped else "idle", None)]
        states += [("quarantined", each.reason) for each in entry.quarantines.all()]
        state, reason = min(states, key=lambda each: _URGENCY.index(each[0]))
    failures = filter(None, (backend.service.last_failure for backend in backends))
    evidence = [each.stderr for each in entry.quarantines.all()] + [f.stderr for f in failures]
    instances = _describe_instances(entry)
    archived = archived_server(unit.command) if unit else None
    return {
        "name": entry.name,
        "description": unit.description if unit else "",
        "file": str(entry.declared.file),
        "state": state,
        "since": entry.unit_log.since,
        "reason": reason,
        "held": len(review.held(entry)),
        "flagged": len(review.flagged(entry, owners)),
        "pins_problem": review.problem(entry),
        "memory": max(filter(None, (each["memory"] for each in instances)), default=None),
        "memory_limit": int(unit.limits.memory) if unit and unit.command else None,
        **_describe_tally(entry.unit_log.audit_log.totals()),
        "stderr": next(filter(None, evidence), ()),
        "broken_edit": "\n".join(map(str, entry.declared.problems))
        if unit and entry.declared.problems
        else None,
        "incidents": [{"time": when, "text": text} for when, text in entry.unit_log.incidents],
        "refused": [
            {"text": hint.refused, "command": hint.command} for hint in entry.unit_log.hints
        ],
        "archived": archived and {"text": archived.warning, "command": archived.move(entry.name)},
        "instances": instances,
    }


def _describe_instances(entry: Entry) -> list[Json]:
    return [
        {
            "pid": run.instance.pid,
            "revision": run.instance.server_info.revision if run.ready else None,
            "shared": not run.private,
            "hosts": len(run.users),
            "calls": run.handler.calls,
            "memory": run.instance.usage and run.instance.usage.memory,
            "workspace": backend.workspace and str(backend.workspace),
        }
        for backend in (*entry.backends.values(), *entry.retiring)
        for run in backend.service.runs
        if (run.instance.pid or not backend.unit.command) and not run.instance.exit_reason
    ]


def _describe_tally(statistics: CallStatistics) -> Json:
    return {
        "calls": statistics.calls,
        "errors": statistics.errors,
        "restarts": statistics.restarts,
        "outcomes": statistics.outcomes,
        "latency": {"bounds": BOUNDS, "counts": statistics.buckets, "seconds": statistics.seconds},
        "sent": statistics.sent,
        "received": statistics.received,
    }


def _state(backend: Backend) -> tuple[str, str | None]:
    service, failure = backend.service, backend.service.last_failure
    live = [run for run in service.runs if not run.instance.exit_reason]
    match service.state:
        case machine.Quarantined(reason):
            return "quarantined", reason
        case machine.Stopped():
            return "stopped", None
        case machine.Backoff(until=until, reason=reason):
            return "backoff", f"{reason}; next start in {until - trio.current_time():.1f} s"
    if live:
        return "running" if any(run.ready for run in live) else "starting", None
    if failure and failure.kind is FailureKind.SETUP:
        return "invalid", failure.cause
    if failure and failure.kind is FailureKind.SIGN_IN:
        return "signed-out", failure.cause
    return "idle", failure and f"last failure: {failure.cause}"
