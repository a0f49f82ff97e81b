"""The two screens of `mcpd status`: one for all units, and one for a single unit."""

import time
from collections.abc import Iterator, Sequence

from mcpd.base.paths import Paths
from mcpd.cli.output import attention, figures, terminal
from mcpd.cli.output.attention import Note, OutsideServers
from mcpd.cli.output.terminal import Cell, hanging, paint
from mcpd.protocol.control import DaemonStatus, InstanceStatus, StatusReply, UnitStatus

_STATE_COLOURS = {
    "running": "green",
    "starting": "yellow",
    "stopped": "yellow",
    "backoff": "red",
    "quarantined": "red",
    "invalid": "red",
    "signed-out": "red",
}
_LIMITS = {
    "kernel": "enforced by the kernel",
    "watchdog": "memory and tasks are polled",
}
_NUMERIC_HEADERS = ("FOR", "MEMORY", "CALLS", "ERRORS", "RESTARTS")
_NEARLY_FULL = 0.8  # of the memory limit
_WIDTH_FOR_DESCRIPTIONS = 110  # columns
_MAX_NOTE_LINES = 3  # on the screen for all units


def all_units(report: StatusReply, outside: OutsideServers, paths: Paths) -> list[str]:
    """If the table is too tall for the terminal, the units with nothing to show share one line."""
    above = list(_heading(report.daemon))
    below = list(_notes(report, outside))
    if not report.units:
        return [*above, *_first_steps(paths), *below]
    height = len(above) + 1 + len(report.units) + len(below)
    if not terminal.is_terminal() or height <= terminal.height():
        return [*above, *_table(report.units), *below]
    quiet = [unit.name for unit in report.units if _is_quiet(unit)]
    others = [unit for unit in report.units if not _is_quiet(unit)]
    table = _table(others) if others else []
    if quiet:
        label = f"{len(quiet)} idle, with no calls: "
        table += hanging(label, ", ".join(quiet), max_lines=_MAX_NOTE_LINES)
    return [*above, *table, *below]


def _is_quiet(unit: UnitStatus) -> bool:
    return unit.state == "idle" and not unit.calls and not attention.in_brief(unit)


def _heading(daemon: DaemonStatus) -> Iterator[str]:
    yield headline(daemon)
    limits = _LIMITS[daemon.limits]
    if not daemon.cpu_limited:
        limits += "; CPU is not limited. See `mcpd doctor`"
    yield from hanging("Limits: ", limits)
    if daemon.http:
        yield from hanging("HTTP:   ", daemon.http)
    yield ""


def _notes(report: StatusReply, outside: OutsideServers) -> Iterator[str]:
    notes = list(attention.about_daemon(report.daemon, outside))
    for unit in report.units:
        for note in attention.in_brief(unit):
            notes.append(note._replace(text=f"{unit.name}: {note.text}"))
    if notes:
        yield ""
    for note in sorted(notes, key=lambda note: note.is_trouble, reverse=True):
        yield from hanging(f"{paint('!', _colour(note))} ", note.text, max_lines=_MAX_NOTE_LINES)
        yield from _details_and_command(note, "  ")


def headline(daemon: DaemonStatus) -> str:
    uptime = figures.age(time.time() - daemon.since)
    facts = f"{daemon.version}, pid {daemon.pid}, up {uptime}, clients connected: {daemon.clients}"
    return f"{paint('mcpd', 'bold')} {facts}"


def _first_steps(paths: Paths) -> Iterator[str]:
    yield "No units yet."
    yield "  mcpd import   moves your clients' servers into mcpd"
    yield "  mcpd add      lists the presets"
    yield from hanging("", f"Or write a unit in {paths.units}/NAME.toml.")


def _table(units: Sequence[UnitStatus]) -> list[str]:
    has_descriptions = terminal.width() >= _WIDTH_FOR_DESCRIPTIONS
    headers = ["UNIT", "STATE", *_NUMERIC_HEADERS]
    if has_descriptions:
        headers.append("DESCRIPTION")
    rows = []
    for unit in units:
        row = [
            unit.name,
            state_cell(unit),
            figures.age(time.time() - unit.since),
            memory_cell(unit),
            figures.count(unit.calls),
            failures_cell(unit.errors),
            failures_cell(unit.restarts),
        ]
        if has_descriptions:
            row.append(unit.description)
        rows.append(row)
    return terminal.table(headers, rows, numeric=_NUMERIC_HEADERS)


def state_cell(unit: UnitStatus) -> Cell:
    several = f" x{len(unit.instances)}" if len(unit.instances) > 1 else ""
    return Cell(unit.state + several, _STATE_COLOURS.get(unit.state))


def memory_cell(unit: UnitStatus) -> Cell:
    """The limit applies to each instance, so the cell shows the largest instance."""
    if not unit.memory or not unit.memory_limit:
        return Cell("-")
    colour = "yellow" if unit.memory > _NEARLY_FULL * unit.memory_limit else None
    return Cell(f"{figures.size(unit.memory)}/{figures.size(unit.memory_limit)}", colour)


def failures_cell(count: int) -> Cell:
    return Cell(figures.count(count), "yellow" if count else None)


def _colour(note: Note) -> str:
    return "red" if note.is_trouble else "yellow"


def _details_and_command(note: Note, indent: str) -> Iterator[str]:
    for line in note.details:
        # A server may have written the line. The bar shows that it is not mcpd's advice.
        yield from hanging(f"{indent}| ", line)
    if note.command:  # it is never wrapped, so that the user can copy it
        yield f"{indent}$ {paint(note.command, 'cyan')}"


def one_unit(unit: UnitStatus) -> Iterator[str]:
    colour = _STATE_COLOURS.get(unit.state)
    title = f"{unit.name} - {unit.description}" if unit.description else unit.name
    yield from hanging(f"{paint('●', colour)} ", title, "bold")
    yield from _fact("File", unit.file)
    since = time.strftime("%a %Y-%m-%d %H:%M:%S", time.localtime(unit.since))
    ago = figures.age(time.time() - unit.since)
    yield f"{_label('State')}{paint(unit.state, colour)} since {since}; {ago} ago"
    yield from _fact("Calls", _describe_calls(unit))
    yield from _fact("Restarts", str(unit.restarts))
    for instance in unit.instances:
        yield from _fact("Instance", _describe_instance(instance, unit.memory_limit))
    for omission in unit.left_out:
        yield from _fact("Left out", omission)
    for incident in unit.incidents:
        yield from _fact("Incident", f"{incident.time}: {incident.text}")
    for number, line in enumerate(unit.stderr):
        label = _label("Stderr" if number == 0 else "")
        yield from hanging(f"{label}| ", line, max_lines=2)
    for note in (*attention.about_unit(unit), *attention.about_refusals(unit)):
        yield from hanging(_label("Attention", _colour(note)), note.text)
        yield from _details_and_command(note, _label(""))


def _label(text: str, colour: str | None = None) -> str:
    """Align a label to the right. An empty label gives only the indent."""
    padding = " " * (10 - len(text))
    return f"{padding}{paint(text, colour)}: " if text else f"{padding}  "


def _fact(label: str, text: str) -> list[str]:
    return hanging(_label(label), text)


def _describe_calls(unit: UnitStatus) -> str:
    if not unit.calls:
        return "none"
    outcomes = ", ".join(f"{count} {name}" for name, count in unit.outcomes.items() if count)
    median = figures.quantile(unit.latency.bounds, unit.latency.counts, 0.5)
    slowest = figures.quantile(unit.latency.bounds, unit.latency.counts, 0.99)
    return f"{unit.calls} ({outcomes}); half took {median}, 99% {slowest}"


def _describe_instance(instance: InstanceStatus, limit: int | None) -> str:
    parts = [f"pid {instance.pid}" if instance.pid else "remote"]
    if instance.memory and limit:
        parts.append(f"{figures.size(instance.memory)} of {figures.size(limit)}")
    parts.append(instance.revision or "starting")
    parts.append("shared" if instance.shared else "private")
    parts.append(f"clients: {instance.clients}")
    parts.append(f"calls: {instance.calls}")
    if instance.workspace:
        parts.append(instance.workspace)
    return ", ".join(parts)
