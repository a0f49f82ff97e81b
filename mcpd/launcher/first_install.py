"""The step before every start: a unit's package is installed or restored if it cannot run."""

from collections.abc import Callable

from mcpd.config.schema import Fault
from mcpd.config.unit import Unit
from mcpd.confine.runtime import invocation_of, lock_of
from mcpd.confine.system import ConfinementError, SystemPaths
from mcpd.launcher.launch import LaunchContext


async def ensure_package(
    unit: Unit, system: SystemPaths, context: LaunchContext, note: Callable[[str], None]
) -> None:
    """Raises ConfinementError."""
    invocation = invocation_of(unit.command)
    if invocation is None or lock_of(invocation.package, system):
        return
    # Late, because most daemons never install anything.
    from mcpd.launcher.installer import Installer
    from mcpd.packages.registries import InstallError

    package = invocation.package
    note(f"installing {package.name}")
    installer = Installer(unit, package, system, note, context)
    try:
        release = await installer.ensure()
    except InstallError as error:
        fix = "check the package's name and your registry settings, then run `mcpd update`"
        raise ConfinementError(Fault(("command",), str(error), fix)) from error
    if installer.warning:
        note(installer.warning)
    note(f"installed {package.name} {release.version}")
