"""The step before every start: a unit's package is installed or restored if it cannot run."""

from collections.abc import Callable

from mcpd.config.schema import Fault
from mcpd.config.unit import Unit
from mcpd.confine.runtime import invocation_of, lock_of
from mcpd.confine.site import Refused, Site


async def ensure_package(unit: Unit, site: Site, note: Callable[[str], None]) -> None:
    """Raises Refused."""
    invocation = invocation_of(unit.command)
    if invocation is None or lock_of(invocation.package, site):
        return
    # Late, because most daemons never install anything.
    from mcpd.packages.registries import InstallError
    from mcpd.supervisor.installing import Installer

    package = invocation.package
    note(f"installing {package.name}")
    installer = Installer(unit, package, site, note)
    try:
        release = await installer.ensure()
    except InstallError as error:
        fix = "check the package's name and your registry settings, then run `mcpd update`"
        raise Refused(Fault(("command",), str(error), fix)) from error
    if installer.warning:
        note(installer.warning)
    note(f"installed {package.name} {release.version}")
