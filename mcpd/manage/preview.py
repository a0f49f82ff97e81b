"""Shows what a drafted unit would run and be given, in the words of `mcpd explain`."""

import shlex
import tempfile
from pathlib import Path

from mcpd.base.errors import McpdError
from mcpd.base.paths import Paths
from mcpd.config.document import ConfigError
from mcpd.config.load import load_unit
from mcpd.config.unit import Unit
from mcpd.confine.exposure import exposure
from mcpd.loader.snapshot import load_snapshot
from mcpd.manage.drafting.draft import Draft
from mcpd.manage.interaction import Reporter
from mcpd.manage.limits_in_force import limit_facts
from mcpd.packages.archived import archived_server


def parse_unit(name: str, text: str) -> Unit:
    """Return the unit that a file with this text would declare. Raises McpdError."""
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, f"{name}.toml")
        file.write_bytes(text.encode())
        try:
            unit, _ = load_unit(file)
        except ConfigError as error:
            # The user never sees this file, so its name and line would not help.
            problem = error.problems[0]
            raise McpdError(problem.cause, problem.fix) from error
    return unit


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
