"""Picks out of a status report what the user should look at, with the command to run next."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from mcpd.cli.output.figures import counted
from mcpd.protocol.control import DaemonStatus, StatusReply, UnitStatus

# The servers that clients start themselves. Each has a "name", a "file" and its client as "host".
OutsideServers = Sequence[Mapping[str, str]]

_NEXT_COMMAND = {"quarantined": "release", "backoff": "logs", "invalid": "check"}
_BROKEN_EDIT = "its file has an error, so its last good version is still in use"


class Note(NamedTuple):
    text: str
    command: str | None = None
    is_trouble: bool = True  # something does not work until the user acts
    details: tuple[str, ...] = ()


def about_daemon(daemon: DaemonStatus, outside: OutsideServers) -> Iterator[Note]:
    for problem in daemon.problems:
        yield _with_details(problem)
    if outside:
        names = sorted({f"{server['name']} ({server['host']})" for server in outside})
        text = f"Outside mcpd, and not confined: {', '.join(names)}"
        yield Note(text, "mcpd import", is_trouble=False)


def about_unit(unit: UnitStatus) -> Iterator[Note]:
    review = f"mcpd review {unit.name}"
    if unit.state in _NEXT_COMMAND:
        command = f"mcpd {_NEXT_COMMAND[unit.state]} {unit.name}"
        yield _with_details(f"{unit.state}: {unit.reason}", command)
    elif unit.state == "signed-out":
        yield Note(f"{unit.state}: {unit.reason}")  # the reason has the command, with its scopes
    elif unit.state == "stopped":
        yield Note("stopped: it refuses calls", f"mcpd start {unit.name}", is_trouble=False)
    elif unit.reason:
        yield Note(unit.reason, f"mcpd logs {unit.name}", is_trouble=False)
    if unit.broken_edit:
        yield _with_details(f"{_BROKEN_EDIT}:\n{unit.broken_edit}", f"mcpd check {unit.name}")
    if unit.pins_problem:
        yield Note(unit.pins_problem.cause, review, details=(f"fix: {unit.pins_problem.fix}",))
    if unit.archived:
        yield Note(unit.archived.text, unit.archived.command, is_trouble=False)
    if unit.requests:
        yield Note(f"{counted(unit.requests, 'request')} waiting for your answer", review)
    if unit.held:
        yield Note(f"{counted(unit.held, 'definition')} held for approval", review)
    if unit.flagged:
        text = f"{counted(unit.flagged, 'suspicious definition')} not yet reviewed"
        yield Note(text, review, is_trouble=False)


def about_refusals(unit: UnitStatus) -> list[Note]:
    return [Note(each.text, each.command, is_trouble=False) for each in unit.refused]


def in_brief(unit: UnitStatus) -> list[Note]:
    """Return the notes about one unit for the screen that shows all units."""
    notes = list(about_unit(unit))
    if unit.incidents and not unit.reason:
        last = unit.incidents[-1]
        notes.append(Note(f"{last.time}: {last.text}", f"mcpd logs {unit.name}", is_trouble=False))
    return notes + about_refusals(unit)[-2:]


def has_trouble(report: StatusReply) -> bool:
    if report.daemon.problems:
        return True
    return any(note.is_trouble for unit in report.units for note in about_unit(unit))


def _with_details(problem: str, command: str | None = None) -> Note:
    """Make a note of a problem that may have several lines."""
    first, *rest = problem.split("\n")
    return Note(first, command, details=tuple(rest))
