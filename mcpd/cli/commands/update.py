"""`mcpd update`."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

import click

from mcpd.base.errors import McpdError
from mcpd.base.paths import Paths
from mcpd.base.text import one_line
from mcpd.cli.interaction import TerminalReporter
from mcpd.cli.options import with_paths
from mcpd.cli.output.printing import say

if TYPE_CHECKING:
    from mcpd.manage.update import Updated


@click.command()
@click.argument("names", metavar="[UNIT]...", nargs=-1)
@click.option("--rollback", is_flag=True, help="Go back to the release before the last update.")
@click.option("--force", is_flag=True, help="Install again even if no version has changed.")
@with_paths
def update(paths: Paths, names: tuple[str, ...], rollback: bool, force: bool) -> None:
    """Move npx and uvx units to the newest versions that their commands allow.

    \b
    Examples:
      mcpd update
      mcpd update --rollback github
    """
    from mcpd.manage.update import UpdateFailed, update_units

    if rollback and not names:
        raise click.UsageError("name the units to roll back")
    has_packages = False
    failures = []
    reporter = TerminalReporter()
    for outcome in update_units(paths, names, reporter, rollback=rollback, force=force):
        has_packages = True
        if isinstance(outcome, UpdateFailed):
            failures.append(f"{', '.join(outcome.units)}: {outcome.error}")
        else:
            _show(outcome, rollback=rollback)
    if not has_packages:
        say("No unit has an npx or uvx command.")
    if failures:
        raise McpdError("\n".join(failures))


def _show(updated: "Updated", *, rollback: bool) -> None:
    old, new = updated.old, updated.new
    subject = f"{', '.join(updated.units)}: {updated.package}"
    if old is None:
        say(one_line(f"{subject} {new.version}"))
        return
    if old == new:
        say(one_line(f"{subject} {new.version} is up to date."))
        return
    say(one_line(f"{subject} {old.version} -> {new.version}"))
    for change in _changes(old.versions, new.versions):
        say(f"  {one_line(change)}")
    if not rollback:
        say(f"  Tools that have changed are held for `mcpd review {updated.units[0]}`.")
        say(f"  `mcpd update --rollback {updated.units[0]}` goes back.")


def _changes(old: Mapping[str, str], new: Mapping[str, str]) -> Iterator[str]:
    for name in sorted(old.keys() | new.keys()):
        if name not in old:
            yield f"+ {name} {new[name]}"
        elif name not in new:
            yield f"- {name} {old[name]}"
        elif old[name] != new[name]:
            yield f"~ {name} {old[name]} -> {new[name]}"
