"""The screens of `mcpd status`."""

import time
from collections.abc import Iterator

from mcpd.base.paths import Paths
from mcpd.cli import attention, figures, screen
from mcpd.cli.attention import Note
from mcpd.cli.common import Json
from mcpd.cli.screen import Cell, hanging, paint

_STATE_COLOURS = {
    "running": "green",
    **dict.fromkeys(["starting", "stopped"], "yellow"),
    **dict.fromkeys(["backoff", "quarantined", "invalid", "signed-out"], "red"),
}
_LIMITS = {
    "kernel": "enforced by the kernel",
    "watchdog": "memory and tasks by a watchdog, cpu not at all; see `mcpd doctor`",
}
_NEARLY_FULL = 0.8
_WIDE = 110  # columns, from which descriptions fit beside the figures
_BRIEF = 3  # lines to a note, on the screen that all units share


def all_units(report: Json, paths: Paths) -> list[str]:
    """If that is what it takes to fit the terminal, units with nothing to show share a line."""
    units, above, below = report["units"], [*_heading(report["daemon"])], [*_attention(report)]
    if not units:
        return [*above, *_first_steps(paths), *below]
    quiet, rest = [], units
    if screen.is_terminal() and len(above) + 1 + len(units) + len(below) > screen.height():
        quiet = [unit["name"] for unit in units if _is_quiet(unit)]
        rest = [unit for unit in units if not _is_quiet(unit)]
    table = _table(rest) if rest else []
    if quiet:
        table += hanging(f"{len(quiet)} idle, with no calls: ", ", ".join(quiet), most=_BRIEF)
    return [*above, *table, *below]


def _is_quiet(unit: Json) -> bool:
    return unit["state"] == "idle" and not (unit["calls"] or attention.in_brief(unit))


def _heading(daemon: Json) -> Iterator[str]:
    yield headline(daemon)
    yield from hanging("Limits: ", _LIMITS[daemon["limits"]])
    if daemon["http"]:
        yield from hanging("HTTP:   ", daemon["http"])
    yield ""


def _attention(report: Json) -> Iterator[str]:
    notes = [("", note) for note in attention.about_daemon(report)]
    for unit in report["units"]:
        notes += [(f"{unit['name']}: ", note) for note in attention.in_brief(unit)]
    if notes:
        yield ""
    for subject, note in sorted(notes, key=lambda each: not each[1].is_trouble):
        yield from hanging(f"{paint('!', _colour(note))} ", subject + note.text, most=_BRIEF)
        yield from _sequel(note, "  ")


def headline(daemon: Json) -> str:
    up = figures.age(time.time() - daemon["since"])
    facts = f"{daemon['version']}, pid {daemon['pid']}, up {up}, hosts connected: {daemon['hosts']}"
    return f"{paint('mcpd', 'bold')} {facts}"


def _first_steps(paths: Paths) -> Iterator[str]:
    yield "No units yet."
    yield "  mcpd import   moves your hosts' servers in"
    yield "  mcpd add      lists the ready units"
    yield from hanging("", f"Or write one as {paths.units}/NAME.toml.")


def _table(units: list[Json]) -> list[str]:
    headers = ["UNIT", "STATE", "FOR", "MEMORY", "CALLS", "ERRORS", "RESTARTS", "DESCRIPTION"]
    rows = [
        [
            *(unit["name"], state(unit), figures.age(time.time() - unit["since"]), memory(unit)),
            *(figures.count(unit["calls"]), mishaps(unit["errors"]), mishaps(unit["restarts"])),
            unit["description"],
        ]
        for unit in units
    ]
    shown = None if screen.width() >= _WIDE else -1
    return screen.table(headers[:shown], [row[:shown] for row in rows], numeric=headers[2:-1])


def state(unit: Json) -> Cell:
    several = f" x{len(unit['instances'])}" if len(unit["instances"]) > 1 else ""
    return Cell(unit["state"] + several, _STATE_COLOURS.get(unit["state"]))


def memory(unit: Json) -> Cell:
    """The limit is for each instance, so the largest one is what counts."""
    used, limit = unit["memory"], unit["memory_limit"]
    if not (used and limit):
        return Cell("-")
    colour = "yellow" if used > _NEARLY_FULL * limit else None
    return Cell(f"{figures.size(used)}/{figures.size(limit)}", colour)


def mishaps(count: int) -> Cell:
    return Cell(figures.count(count), "yellow" if count else None)


def _colour(note: Note) -> str:
    return "red" if note.is_trouble else "yellow"


def _sequel(note: Note, indent: str) -> Iterator[str]:
    """Details may quote a server, and the bar keeps them from passing for advice."""
    for line in note.details:
        yield from hanging(f"{indent}| ", line)
    if note.command:  # never wrapped, so that it can be copied
        yield f"{indent}$ {paint(note.command, 'cyan')}"


def one_unit(unit: Json) -> Iterator[str]:
    colour = _STATE_COLOURS.get(unit["state"])
    title = " - ".join(filter(None, (unit["name"], unit["description"])))
    yield from hanging(f"{paint('●', colour)} ", title, "bold")
    yield from _fact("File", unit["file"])
    since = time.strftime("%a %Y-%m-%d %H:%M:%S", time.localtime(unit["since"]))
    ago = figures.age(time.time() - unit["since"])
    yield f"{_label('State')}{paint(unit['state'], colour)} since {since}; {ago} ago"
    yield from _fact("Calls", _describe_calls(unit))
    yield from _fact("Restarts", str(unit["restarts"]))
    for instance in unit["instances"]:
        yield from _fact("Instance", _describe_instance(instance, unit["memory_limit"]))
    for incident in unit["incidents"]:
        yield from _fact("Incident", f"{incident['time']}: {incident['text']}")
    for number, line in enumerate(unit["stderr"]):
        yield from hanging(f"{_label('' if number else 'Stderr')}| ", line, most=2)
    for note in (*attention.about_unit(unit), *attention.about_refusals(unit)):
        yield from hanging(_label("Attention", _colour(note)), note.text)
        yield from _sequel(note, _label(""))


def _label(text: str, colour: str | None = None) -> str:
    return " " * (10 - len(text)) + (f"{paint(text, colour)}: " if text else "  ")


def _fact(label: str, text: str) -> list[str]:
    return hanging(_label(label), text)


def _describe_calls(unit: Json) -> str:
    if not unit["calls"]:
        return "none"
    outcomes = ", ".join(f"{count} {name}" for name, count in unit["outcomes"].items() if count)
    bounds, counts = unit["latency"]["bounds"], unit["latency"]["counts"]
    median, worst = (figures.quantile(bounds, counts, share) for share in (0.5, 0.99))
    return f"{unit['calls']} ({outcomes}); half took {median}, 99% {worst}"


def _describe_instance(instance: Json, limit: int | None) -> str:
    used = instance["memory"]
    parts = [
        f"pid {instance['pid']}" if instance["pid"] else "remote",
        f"{figures.size(used)} of {figures.size(limit)}" if used and limit else None,
        instance["revision"] or "starting",
        "shared" if instance["shared"] else "private",
        f"hosts: {instance['hosts']}",
        f"calls: {instance['calls']}",
        instance["workspace"],
    ]
    return ", ".join(filter(None, parts))
