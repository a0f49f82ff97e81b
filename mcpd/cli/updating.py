"""update."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import TYPE_CHECKING

import click

from mcpd.base.errors import McpdError
from mcpd.base.paths import Paths
from mcpd.base.text import one_line
from mcpd.cli.options import with_paths
from mcpd.cli.output.printing import say

if TYPE_CHECKING:
    from mcpd.packages.store import Release


@click.command()
@click.argument("names", metavar="[UNIT]...", nargs=-1)
@click.option("--rollback", is_flag=True, help="Go back to the release before the last update.")
@click.option("--force", is_flag=True, help="Install anew even if no version has changed.")
@with_paths
def update(paths: Paths, names: tuple[str, ...], rollback: bool, force: bool) -> None:
    """Move npx and uvx units to the newest versions that their commands allow.

    \b
    Examples:
      mcpd update
      mcpd update --rollback github
    """
    import trio

    from mcpd.cli import enrolment

    packaged = enrolment.packaged_units(paths)
    if unknown := names - packaged.keys():
        raise McpdError(f'"{min(unknown)}" is not a valid unit with an npx or uvx command')
    if rollback and not names:
        raise click.UsageError("name the units to roll back")
    chosen = {
        package: unit for name, (unit, package) in packaged.items() if name in names or not names
    }
    if not chosen:
        say("No unit has an npx or uvx command.")
    failures = []
    for package, unit in chosen.items():
        users = [name for name, (_, each) in packaged.items() if each == package]
        try:
            with enrolment.installer(paths, unit, package) as installer:
                step = functools.partial(installer.update, force=force)
                old, new = trio.run(installer.roll_back if rollback else step)
        except McpdError as failure:
            failures.append(f"{', '.join(users)}: {failure}")
            continue
        if old == new:
            say(one_line(f"{', '.join(users)}: {package.name} {new.version} is up to date."))
            continue
        before = f"{old.version} -> " if old else ""
        say(one_line(f"{', '.join(users)}: {package.name} {before}{new.version}"))
        for change in _changes(old, new) if old else ():
            say(f"  {one_line(change)}")
        for name in users:
            enrolment.notify_daemon(paths, "renew", unit=name)
        if old and not rollback:
            say(f"  Tools that have changed are held for `mcpd review {users[0]}`.")
            say(f"  `mcpd update --rollback {users[0]}` goes back.")
    if failures:
        raise McpdError("\n".join(failures))


def _changes(old: Release, new: Release) -> Iterator[str]:
    for name in sorted(old.versions.keys() | new.versions.keys()):
        match old.versions.get(name), new.versions.get(name):
            case None, after:
                yield f"+ {name} {after}"
            case before, None:
                yield f"- {name} {before}"
            case before, after if before != after:
                yield f"~ {name} {before} -> {after}"
