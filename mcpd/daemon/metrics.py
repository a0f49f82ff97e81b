"""Writes the status of a view's units in Prometheus's text format."""

import itertools
from collections.abc import Callable, Iterator

from mcpd.base.text import inert
from mcpd.daemon import status
from mcpd.protocol.control import UnitStatus
from mcpd.router.caller import ClientView
from mcpd.router.router import Router

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

Sample = tuple[str, dict[str, str], float]  # the suffix of its name, its labels and its value
Sampler = Callable[[UnitStatus], Iterator[Sample]]

_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})


def _one(value: Callable[[UnitStatus], float | None]) -> Sampler:
    def sample(unit: UnitStatus) -> Iterator[Sample]:
        found = value(unit)
        if found is not None:
            yield "", {}, found

    return sample


def _states(unit: UnitStatus) -> Iterator[Sample]:
    return (("", {"state": state}, int(state == unit.state)) for state in status.STATES)


def _outcomes(unit: UnitStatus) -> Iterator[Sample]:
    # A counter that first appears at 1 shows no increase, so the usual ones start at 0.
    outcomes = {"ok": 0, "error": 0, "failed": 0, **unit.outcomes}
    return (("", {"outcome": outcome}, count) for outcome, count in outcomes.items())


def _latencies(unit: UnitStatus) -> Iterator[Sample]:
    latency = unit.latency
    bounds = [*map(str, latency.bounds), "+Inf"]
    for bound, count in zip(bounds, itertools.accumulate(latency.counts), strict=True):
        yield "_bucket", {"le": bound}, count
    yield "_sum", {}, latency.seconds
    yield "_count", {}, unit.calls


_FAMILIES: list[tuple[str, str, str, Sampler]] = [
    ("unit_state", "gauge", "1 for the state that the unit is in", _states),
    ("unit_state_since_seconds", "gauge", "When it last changed state", _one(lambda u: u.since)),
    ("unit_instances", "gauge", "Its live instances", _one(lambda u: len(u.instances))),
    ("unit_memory_bytes", "gauge", "What its largest instance uses", _one(lambda u: u.memory)),
    ("unit_memory_limit_bytes", "gauge", "Each one's limit", _one(lambda u: u.memory_limit)),
    ("unit_held", "gauge", "Definitions that wait for review", _one(lambda u: u.held)),
    ("unit_flagged", "gauge", "Findings that wait for review", _one(lambda u: u.flagged)),
    ("unit_restarts_total", "counter", "Starts after a failure", _one(lambda u: u.restarts)),
    ("calls_total", "counter", "Calls that have ended", _outcomes),
    ("call_duration_seconds", "histogram", "The time from a call to its end", _latencies),
    ("call_sent_bytes_total", "counter", "Bytes of arguments", _one(lambda u: u.sent)),
    ("call_received_bytes_total", "counter", "Bytes of results", _one(lambda u: u.received)),
]


def expose(router: Router, view: ClientView) -> bytes:
    units = status.describe_units(router, router.registry.entries_in(view).values())
    lines = []
    for name, kind, meaning, sampler in _FAMILIES:
        lines += [f"# HELP mcpd_{name} {meaning}.\n", f"# TYPE mcpd_{name} {kind}\n"]
        lines += [
            f"mcpd_{name}{suffix}{{{_labels(unit=unit.name, **labels)}}} {value}\n"
            for unit in units
            for suffix, labels, value in sampler(unit)
        ]
    return "".join(lines).encode()


def _labels(**labels: str) -> str:
    """Escape the labels, because an invalid unit is named after a file with any name."""
    return ",".join(f'{key}="{inert(text).translate(_ESCAPES)}"' for key, text in labels.items())
