"""Installs or restores a unit's package before a start, if the package cannot run."""

from collections.abc import Callable

from mcpd.config.schema import Fault
from mcpd.config.unit import Unit
from mcpd.confine.runtime import invocation_of, lock_of
from mcpd.confine.system import ConfinementError, SystemPaths
from mcpd.launcher.launch import LaunchContext


async def ensure_package(
    unit: Unit, system: SystemPaths, context: LaunchContext, note: Callable[[str], None]
) -> None:
    """Do nothing for a unit whose package is ready, or that has none. Raises ConfinementError."""
    invocation = invocation_of(unit.command)
    if invocation is None or lock_of(invocation.package, system):
        return
    # These imports are late because most daemons never install anything.
    from mcpd.launcher.installer import Installer
    from mcpd.packages.registries import InstallError

    package = invocation.package
    note(f"installing {package.name}")
    installer = Installer(unit, package, system, note, context)
    try:
        release = await installer.ensure()
    except InstallError as error:
        usual_fix = "check the package's name and your registry settings, then run `mcpd update`"
        raise ConfinementError(Fault(("command",), error.cause, error.fix or usual_fix)) from error
    if installer.warning:
        note(installer.warning)
    note(f"installed {package.name} {release.version}")
