"""`mcpd update`: moves packages to newer versions, or back to the release before."""

import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import trio

from mcpd.base.errors import McpdError
from mcpd.base.paths import Paths
from mcpd.manage.interaction import Reporter
from mcpd.manage.unit_packages import open_installer, packaged_units
from mcpd.manage.unit_state import notify_daemon
from mcpd.packages.store import Release


class Updated(NamedTuple):
    units: list[str]  # All the units that run this package, also those that were not named.
    package: str
    old: Release | None  # None if the package was not installed.
    new: Release


class UpdateFailed(NamedTuple):
    units: list[str]
    error: McpdError


def update_units(
    paths: Paths, names: Sequence[str], reporter: Reporter, *, rollback: bool, force: bool
) -> Iterator[Updated | UpdateFailed]:
    """Update each package once, and yield the outcome. Without names, take every unit.

    Raises McpdError if a named unit has no package.
    """
    packaged = packaged_units(paths)
    for name in names:
        if name not in packaged:
            raise McpdError(f'"{name}" is not a valid unit with an npx or uvx command')
    chosen = {each.package: each for name, each in packaged.items() if name in names or not names}

    for package, packaged_unit in chosen.items():
        units = [name for name, each in packaged.items() if each.package == package]
        old: Release | None
        try:
            with open_installer(paths, packaged_unit, reporter) as installer:
                if rollback:
                    old, new = trio.run(installer.roll_back)
                else:
                    old, new = trio.run(functools.partial(installer.update, force=force))
        except McpdError as error:
            yield UpdateFailed(units, error)
            continue
        if old != new:
            for name in units:
                notify_daemon(paths, "renew", unit=name)
        yield Updated(units, package.name, old, new)
