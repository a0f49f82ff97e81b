"""What in a status report the user should look at, and the command for each thing."""

from collections.abc import Iterator
from typing import NamedTuple

from mcpd.cli.common import Json
from mcpd.cli.figures import counted

_NEXT_STEP = {"quarantined": "release", "backoff": "logs", "invalid": "check"}
_LAST_GOOD = "its last good version is in use, because the edit is broken"


class Note(NamedTuple):
    text: str
    command: str | None = None
    is_trouble: bool = True  # something does not work until it is seen to
    details: tuple[str, ...] = ()


def about_daemon(report: Json) -> Iterator[Note]:
    for problem in report["daemon"]["problems"]:
        yield _quoting(problem)
    if outside := sorted({f"{each['name']} ({each['host']})" for each in report["outside"]}):
        text = f"Outside mcpd, and not confined: {', '.join(outside)}"
        yield Note(text, "mcpd import", is_trouble=False)


def about_unit(unit: Json) -> Iterator[Note]:
    name, state, reason = unit["name"], unit["state"], unit["reason"]
    if step := _NEXT_STEP.get(state):
        yield _quoting(f"{state}: {reason}", f"mcpd {step} {name}")
    elif state == "signed-out":
        yield Note(f"{state}: {reason}")  # which has the command, with the scopes to ask for
    elif state == "stopped":
        yield Note("stopped: it refuses calls", f"mcpd start {name}", is_trouble=False)
    elif reason:
        yield Note(reason, f"mcpd logs {name}", is_trouble=False)
    if unit["broken_edit"]:
        yield _quoting(f"{_LAST_GOOD}:\n{unit['broken_edit']}", f"mcpd check {name}")
    if unit.get("pins_problem"):  # a daemon from before an upgrade does not report it
        yield _quoting(unit["pins_problem"], f"mcpd review {name}")
    archived = unit.get("archived")  # a daemon that has run since 0.1.0 does not report it
    if archived:
        yield Note(archived["text"], archived["command"], is_trouble=False)
    if held := unit["held"]:
        yield Note(f"{counted(held, 'definition')} held for approval", f"mcpd review {name}")
    if flagged := unit["flagged"]:
        text = f"{counted(flagged, 'screening finding')} not yet reviewed"
        yield Note(text, f"mcpd review {name}", is_trouble=False)


def about_refusals(unit: Json) -> list[Note]:
    return [Note(each["text"], each["command"], is_trouble=False) for each in unit["refused"]]


def in_brief(unit: Json) -> list[Note]:
    """For the screen that all units share."""
    notes = list(about_unit(unit))
    if unit["incidents"] and not unit["reason"]:
        last = unit["incidents"][-1]
        text = f"{last['time']}: {last['text']}"
        notes.append(Note(text, f"mcpd logs {unit['name']}", is_trouble=False))
    return notes + about_refusals(unit)[-2:]


def has_trouble(report: Json) -> bool:
    notes = (note for unit in report["units"] for note in about_unit(unit))
    return bool(report["daemon"]["problems"]) or any(note.is_trouble for note in notes)


def _quoting(problem: str, command: str | None = None) -> Note:
    """A problem in a file takes several lines."""
    first, *rest = problem.split("\n")
    return Note(first, command, details=tuple(rest))
