"""`mcpd import`."""

import os
from pathlib import Path

import click

from mcpd.base.errors import McpdError
from mcpd.base.paths import Paths
from mcpd.cli.interaction import TerminalQuestions, TerminalReporter
from mcpd.cli.options import with_paths
from mcpd.manage.interaction import Questions


@click.command("import")
@click.argument(
    "files", metavar="[FILE]...", nargs=-1, type=click.Path(exists=True, path_type=Path)
)
@click.option("-y", "--yes", is_flag=True, help="Ask nothing, and take the narrower choice.")
@click.option("-n", "--dry-run", is_flag=True, help="Only show the plan.")
@click.option("--keep-names", is_flag=True, help="Write one entry per unit, so tools keep names.")
@click.option(
    "--network",
    "networks",
    metavar="UNIT=HOSTS",
    multiple=True,
    help="Choose what an unknown server may reach: none, public, or hosts with commas.",
)
@click.option(
    "--entry", "entries", metavar="NAME", multiple=True, help="Also take this entry of the project."
)
@click.option("--undo", is_flag=True, help="Put the entries back.")
@with_paths
def import_(
    paths: Paths,
    files: tuple[Path, ...],
    yes: bool,
    dry_run: bool,
    keep_names: bool,
    networks: tuple[str, ...],
    entries: tuple[str, ...],
    undo: bool,
) -> None:
    """Move the servers in your clients' files, or in FILE, into mcpd.

    \b
    Examples:
      mcpd import --dry-run  # only show the plan
      mcpd import ~/.cursor/mcp.json
      mcpd import --undo
    """
    from mcpd.manage.eject import undo_import
    from mcpd.manage.import_ import Importer, ImportOptions

    reporter = TerminalReporter()
    if undo and dry_run:
        raise click.UsageError("--undo has no dry run")
    if undo:
        undo_import(paths, files, reporter)
        return
    if not all("=" in each for each in networks):
        raise click.UsageError("write --network UNIT=none, UNIT=public or UNIT=HOST,HOST")

    answers = dict(each.split("=", 1) for each in networks)
    options = ImportOptions(files, answers, entries, keep_names, yes, dry_run)
    may_ask = os.isatty(0) and not (yes or dry_run)
    questions = TerminalQuestions() if may_ask else Questions()
    Importer(paths, options, questions, _consent, reporter).run()


def _consent(question: str) -> bool:
    try:
        return click.confirm(question)
    except click.Abort:
        raise McpdError("nothing was changed", "answer the question, or pass --yes") from None
