"""What `mcpd import` tells the user about its plan, and about the entries that it leaves."""

import contextlib
import shlex
from collections.abc import Sequence
from pathlib import Path

from mcpd.base.errors import McpdError
from mcpd.base.paths import Paths
from mcpd.base.text import one_line
from mcpd.config.editing.config_file import read_regular_file
from mcpd.manage.clients.placeholders import DISTINCTIVE_LENGTH
from mcpd.manage.clients.planning import ImportPlan, PlannedEntry, PlannedServer, SkippedEntry
from mcpd.manage.drafting import heuristics
from mcpd.manage.drafting.draft import Draft
from mcpd.manage.interaction import Reporter
from mcpd.manage.preview import show_draft


def show_plan(
    paths: Paths, plan: ImportPlan, needing_consent: Sequence[PlannedEntry], reporter: Reporter
) -> None:
    for server in plan.servers.values():
        reporter.say(f"{server.unit} ({_kind(server.draft)})")
        for entry in server.entries:
            kept = f"; keeps its entry, as {entry.keeps_name}" if entry.keeps_name else ""
            reporter.fact("From", f'"{entry.name}" in {entry.scope.file}{kept}')
            if entry in needing_consent:
                reporter.fact("Note", how_to_consent(entry))
        if server.draft:
            with contextlib.suppress(McpdError):  # The test start reports an invalid unit.
                show_draft(paths, server.unit, server.draft, reporter)
        for note in _notes(server):
            reporter.fact("Note", note)
        reporter.say("")
    show_skipped(plan.skipped, reporter)
    for warning in plan.warnings:
        reporter.say(one_line(f"Warning: {warning}."))


def _kind(draft: Draft | None) -> str:
    if draft is None:
        return "written earlier"
    if draft.is_remote:
        return "remote"
    return "known" if draft.preset else "unknown"


def _notes(server: PlannedServer) -> list[str]:
    draft = server.draft
    notes = list(server.revised.notes) if server.revised else []
    if draft and not (draft.is_remote or draft.preset):
        notes.append("it gets only the variables that its entry names")
    if draft and draft.is_remote and not draft.secrets:
        advice = f"`mcpd login {server.unit}` makes one for all clients"
        notes.append(f"a client's sign-in does not carry over; {advice}")
    if server.undecided:
        notes.append(why_undecided(server))
    return notes


def introduce_unknown(server: PlannedServer, reporter: Reporter) -> None:
    """Say what the question about the server's network is about."""
    entry = server.entries[0]
    reporter.say(one_line(f'mcpd does not know the server "{entry.name}" in {entry.scope.file}.'))
    if server.hosts_named:
        reporter.say(one_line(f"It asks to reach {', '.join(server.hosts_named)}."))
    elif server.draft and server.draft.listed("network", "allow"):
        named = ", ".join(server.draft.listed("network", "allow"))
        reporter.say(one_line(f"Its entry names {named}, which it may reach whatever you answer."))


def show_skipped(skipped: Sequence[SkippedEntry], reporter: Reporter) -> None:
    for entry in skipped:
        reporter.say(one_line(f'Left "{entry.name}" in {entry.scope.file}: {entry.reason}'))


def how_to_consent(entry: PlannedEntry) -> str:
    command = shlex.join(["mcpd", "import", f"--entry={entry.name}"])
    return f"anyone may have written a project's file; if you trust this entry, run {command}"


def why_undecided(server: PlannedServer) -> str:
    if server.hosts_named:
        hosts = shlex.quote(f"{server.unit}={','.join(server.hosts_named)}")
        return (
            "a project's server gets no network until you choose; for what it asks to reach:"
            f" mcpd import --network {hosts}"
        )
    return (
        "starting does not show which hosts it needs, so its entry stays until you choose:"
        f" mcpd import --network {server.unit}=none, =public or =HOST,HOST"
    )


def warn_of_tokens(file: Path, plan: ImportPlan, reporter: Reporter) -> None:
    """A token can stay in a comment, or in an entry that was not imported."""
    secrets: list[str] = []
    for server in plan.servers.values():
        if server.draft:
            secrets += server.draft.secrets.values()
    distinctive = [value for value in secrets if len(value) >= DISTINCTIVE_LENGTH]

    numbers = []
    lines = read_regular_file(file).decode(errors="replace").split("\n")
    for number, line in enumerate(lines, 1):
        if heuristics.TOKEN.search(line) or any(value in line for value in distinctive):
            numbers.append(str(number))
    if numbers:
        where = ", ".join(numbers)
        reporter.say(one_line(f"Warning: {file} still seems to hold a token, on line {where}."))
