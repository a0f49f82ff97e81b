"""Shows what a drafted unit would run and be given, in the words of `mcpd explain`."""

import shlex

from mcpd.base.paths import Paths
from mcpd.confine.exposure import exposure
from mcpd.loader.snapshot import load_snapshot
from mcpd.loader.unit_edits import parse_unit
from mcpd.manage.drafting.draft import Draft
from mcpd.manage.interaction import Reporter
from mcpd.manage.limits_in_force import limit_facts
from mcpd.packages.archived import archived_server


def show_draft(paths: Paths, name: str, draft: Draft, reporter: Reporter) -> None:
    """Raises McpdError if the draft is not a valid unit."""
    unit = parse_unit(name, draft.text)
    if unit.command:
        reporter.fact("Runs", shlex.join(unit.command))
    for variable, value in unit.env.items():
        reporter.fact("Variable", f"{variable}={value}")
    for header, value in unit.headers.items():
        reporter.fact("Header", f"{header}: {value}")
    for fact in [*exposure(unit, load_snapshot(paths).system), *limit_facts(paths, unit)]:
        risk = f". Risky: {fact.risk}" if fact.risk else ""
        reporter.fact(fact.topic, fact.text + risk)
    for note in draft.notes:
        reporter.fact("Note", note)
    archived = archived_server(unit.command)
    if archived:
        reporter.fact("Warning", archived.warning)
        reporter.fact("To move", archived.move(name))
