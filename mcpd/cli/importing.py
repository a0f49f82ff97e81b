"""import and eject."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import click

from mcpd.base.errors import McpdError
from mcpd.base.paths import Paths
from mcpd.cli.options import with_paths
from mcpd.cli.output.printing import tell
from mcpd.connect import shim

if TYPE_CHECKING:
    from mcpd.manage.clients.record import Move


@click.command("import")
@click.argument(
    "files", metavar="[FILE]...", nargs=-1, type=click.Path(exists=True, path_type=Path)
)
@click.option("-y", "--yes", is_flag=True, help="Ask nothing, and take the narrower choice.")
@click.option("-n", "--dry-run", is_flag=True, help="Only show the plan.")
@click.option("--keep-names", is_flag=True, help="One entry per unit, so that tools keep names.")
@click.option(
    "--network",
    "networks",
    metavar="UNIT=HOSTS",
    multiple=True,
    help="The grant of a server that mcpd does not know: none, public, or hosts with commas.",
)
@click.option(
    "--entry", "entries", metavar="NAME", multiple=True, help="Take this one of the project's too."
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
    """Move the servers in your hosts' files, or in FILE, into mcpd.

    \b
    Examples:
      mcpd import --dry-run  # only show the plan
      mcpd import ~/.cursor/mcp.json
      mcpd import --undo
    """
    if undo:
        if dry_run:
            raise click.UsageError("--undo has no dry run")
        named = set(map(os.path.realpath, files))
        if not put_back(paths, lambda move: not named or os.path.realpath(move.file) in named):
            tell("Nothing to undo.")
        return
    if not all("=" in each for each in networks):
        raise click.UsageError("write --network UNIT=none, UNIT=public or UNIT=HOST,HOST")
    from mcpd.cli.migration import Migration

    chosen = dict(each.split("=", 1) for each in networks)
    migration = Migration(paths, chosen, entries, yes=yes, dry_run=dry_run)
    migration.run(files, keep_names=keep_names)


@click.command()
@click.argument("unit")
@with_paths
def eject(paths: Paths, unit: str) -> None:
    """Give one imported server back to the hosts that it came from.

    \b
    Example:
      mcpd eject github
    """
    if not put_back(paths, lambda move: move.unit == unit):
        raise McpdError(f'no host\'s entry was replaced by "{unit}"')


def put_back(paths: Paths, wanted: Callable[["Move"], bool]) -> bool:
    """Returns whether there was anything to put back. Raises McpdError."""
    from mcpd.manage.clients import moving, record
    from mcpd.manage.clients.file import HostFile, Unusable

    try:
        with record.held(paths) as done:
            outcomes = list(moving.move_out(paths, done, wanted))
        profiles = HostFile(paths.settings, may_be_absent=True).table(("profiles",))
    except Unusable as error:
        raise McpdError(str(error)) from error
    moves = [each for each in outcomes if isinstance(each, record.Move)]
    for move in moves:
        tell(f'Put "{move.name}" back in {move.file}.')
    for (move,) in (each for each in outcomes if isinstance(each, moving.Superseded)):
        tell(f'"{move.name}" in {move.file} has since been changed or deleted, and stays so.')
    for move, secrets in (each for each in outcomes if isinstance(each, moving.Incomplete)):
        blanks = ", ".join(f"<{name}>" for name in secrets)
        cause = "the imported value is no longer in the secret store"
        tell(f'Fill in {blanks} in "{move.name}" in {move.file}: {cause}.')
    added_to = profiles.keys() - {move.profile for move in done.moves}
    for move in {move.profile: move for move in moves if move.profile in added_to}.values():
        reason = f"the profile {move.profile} has units that were added later"
        tell(f'"{move.shared}" stays in {move.file}, as {reason}.')
    for unit in sorted({move.unit for move in moves}):
        if any(paths.state.glob(f"homes/{unit}/*/[!.]*")):
            tell(f"What {unit} stored under mcpd is in {paths.state / 'homes' / unit}.")
    if moves:
        tell("Restart those hosts. The units stay until you run `mcpd remove UNIT`.")
    if problems := [str(each) for each in outcomes if isinstance(each, Unusable)]:
        raise McpdError("\n".join(problems))
    return bool(outcomes)


def offer_undo(paths: Paths) -> None:
    """Ask whether to put every imported entry back, as mcpd is about to go. Raises McpdError."""
    from mcpd.manage.clients import record
    from mcpd.manage.clients.file import Unusable

    try:
        count = len(record.read(paths).moves)
    except Unusable as error:
        raise McpdError(str(error)) from error
    question = f"Entries of your hosts that lead to mcpd: {count}. Put the earlier ones back?"
    if count and os.isatty(0) and click.confirm(question):
        put_back(paths, lambda move: True)
    elif count:
        tell("Your hosts still lead to mcpd; `mcpd import --undo` puts their entries back.")


def unconfined(paths: Paths) -> list[dict[str, str]]:
    """The servers that hosts start themselves, for `mcpd status`."""
    from mcpd.confine.workspace import guessed
    from mcpd.manage.clients import entries, scopes

    found = scopes.discover(
        paths.user, guessed(shim.workspace_hints(None)["cwd"], paths.user.resolve())
    )
    return [
        {"name": name, "host": scope.host.name, "file": str(scope.file)}
        for scope, name, entry in entries.outside(found)
        if isinstance(entry, dict) and "command" in entry and not entries.is_off(entry)
    ]
