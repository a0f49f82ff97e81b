"""Finds the packages that units run, and installs them while the user watches."""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

from mcpd.base.paths import Paths
from mcpd.base.text import one_line
from mcpd.config.document import ConfigError
from mcpd.config.load import load_unit, unit_files
from mcpd.config.unit import Unit
from mcpd.confine.runtime import invocation_of
from mcpd.confine.system import ConfinementError
from mcpd.launcher.installer import Installer
from mcpd.loader.snapshot import load_snapshot
from mcpd.manage.interaction import Reporter
from mcpd.packages.launchers import Package
from mcpd.systemd import scope
from mcpd.systemd.manager import SystemdError


class PackagedUnit(NamedTuple):
    unit: Unit
    package: Package


def packaged_units(paths: Paths) -> dict[str, PackagedUnit]:
    """Find the units with an npx or uvx command, also those that cannot start at present."""
    found = {}
    for name, file in unit_files(paths).items():
        with contextlib.suppress(ConfigError, ConfinementError):
            unit, _ = load_unit(file)
            invocation = invocation_of(unit.command)
            if invocation:
                found[name] = PackagedUnit(unit, invocation.package)
    return found


@contextlib.contextmanager
def open_installer(paths: Paths, packaged: PackagedUnit, reporter: Reporter) -> Iterator[Installer]:
    with contextlib.suppress(SystemdError):  # Without a scope, limits are checked by polling.
        scope.enter()
    system = load_snapshot(paths).system
    with reporter.progress() as show_line:
        installer = Installer(packaged.unit, packaged.package, system, show_line)
        yield installer
    if installer.warning:
        reporter.warn(one_line(f"Warning: {installer.warning}"))
