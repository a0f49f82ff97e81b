"""Installs a unit's package, all or nothing, in sandboxes that hold nothing of the user's."""

import contextlib
import functools
import os
from collections.abc import AsyncIterator, Mapping, Sequence
from pathlib import Path

import trio
from uv import find_uv_bin

from mcpd.config.unit import Unit
from mcpd.confine import known, runtime
from mcpd.confine.site import Refused, Site
from mcpd.files import private_folder, try_lock
from mcpd.packages import contents, launchers, registries
from mcpd.packages.contents import Contents
from mcpd.packages.launchers import Package
from mcpd.packages.logins import disguise
from mcpd.packages.registries import InstallError
from mcpd.packages.store import MOUNT, BadLock, Release, Shelf
from mcpd.supervisor.yard import NPMRC, Progress, Yard
from mcpd_sandbox.egress.credentials import Credential
from mcpd_sandbox.errors import SandboxError

_MAX_DETOURS = 4  # an index, the host of its files, and a redirect from each


class Installer:
    """For one unit that has a package. Methods raise InstallError."""

    def __init__(self, unit: Unit, package: Package, site: Site, progress: Progress) -> None:
        self._unit = unit
        self._package = package
        self._site = site
        self._progress = progress
        self._shelf = Shelf(site.places, package)
        self.warning: str | None = None  # about an install that succeeded

    async def ensure(self) -> Release:
        async with self._exclusive():
            if lock := self._shelf.read():
                return lock.current
            self._shelf.switch(release := await self._install(), None)
            return release

    async def update(self, *, force: bool) -> tuple[Release | None, Release]:
        """Resolve the versions anew. Returns the release before and the one after."""
        async with self._exclusive():
            old = lock.current if (lock := self._shelf.read()) else None
            new = await self._install()
            if old and old.versions == new.versions and not force:
                return old, old
            self._shelf.switch(new, old)
            return old, new

    async def roll_back(self) -> tuple[Release, Release]:
        async with self._exclusive():
            lock = self._shelf.read()
            if not (lock and lock.previous):
                raise InstallError(f"{self._package.name} has no earlier release")
            self._shelf.switch(lock.previous, lock.current)
            return lock.current, lock.previous

    @contextlib.asynccontextmanager
    async def _exclusive(self) -> AsyncIterator[None]:
        """Keeps other processes out, and clears away whatever the lock file does not name."""
        with (private_folder(self._shelf.folder) / "busy").open("w") as busy:
            while not try_lock(busy.fileno()):
                await trio.sleep(0.1)
            try:
                self._shelf.read()
            except BadLock as error:
                raise InstallError(str(error)) from error
            try:
                yield
            finally:
                with trio.CancelScope(shield=True):
                    await trio.to_thread.run_sync(self._shelf.tidy)

    async def _install(self) -> Release:
        package, timeout = self._package, self._unit.limits.install_timeout
        for name in self._unit.env:
            if flag := launchers.registry_flag(package, name):
                cause = f"{name} in [env] is for the server, and no install sees it"
                raise InstallError(f"{cause}; fix: put {flag}=URL in the command instead")
        folder, home = self._shelf.new_folder(), self._shelf.new_folder()
        try:
            interpreter = runtime.interpreter_for(self._unit.command, package, self._site)
            with trio.fail_after(timeout):
                yard = Yard(self._unit, self._site, folder, home, self._progress)
                steps = self._with_npm if package.manager == "npm" else self._with_uv
                found = await steps(yard, interpreter)
        except trio.TooSlowError:
            cause = f"it took over install_timeout ({timeout:g} s); fix: raise that in [limits]"
            raise InstallError(f"{package.name} was not installed: {cause}") from None
        except (InstallError, Refused, SandboxError, OSError, ValueError) as error:
            raise InstallError(f"{package.name} was not installed: {error}") from error
        self.warning = yard.refusals  # a script may shrug off a failed download
        return Release(folder.name, found.version, found.program, str(interpreter), found.versions)

    async def _with_npm(self, yard: Yard, node: Path) -> Contents:
        package, npm = self._package, runtime.beside(node, "npm", self._site)
        reading = functools.partial(registries.of_npm, package, npm, node, os.environ)
        yard.use(package, await trio.to_thread.run_sync(reading, abandon_on_cancel=True))
        flags = [f"--prefix={MOUNT}", f"--userconfig={NPMRC}", "--no-audit", "--no-fund"]
        flags += ["--no-update-notifier", "--loglevel=http"]
        settings, logins = disguise(yard.registries.settings)
        command = [str(npm), "install", "--ignore-scripts", *flags, "--", *package.requirements]
        await yard.run(command, logins=logins, npmrc=settings, only_fetches=True)
        found = contents.of_npm(package, yard.folder)
        if found.has_scripts:  # apart, so that they cannot even use a stand-in to publish
            await yard.run([str(npm), "rebuild", "--foreground-scripts", *flags], npmrc=settings)
        return found

    async def _with_uv(self, yard: Yard, python: Path) -> Contents:
        package, uv = self._package, find_uv_bin()
        yard.use(package, registries.of_uv(package, self._site.places.user, os.environ))
        variables, logins = disguise(yard.registries.settings)
        variables |= {"UV_LINK_MODE": "copy", "UV_NO_PROGRESS": "1", "UV_NO_CONFIG": "1"}
        for name, place in ("TOOL", "tools"), ("TOOL_BIN", "bin"), ("PYTHON_INSTALL", "python"):
            variables[f"UV_{name}_DIR"] = str(MOUNT / place)

        variables["PATH"] = ":".join([str(python.parent), *known.SYSTEM_PATH])
        if not package.names_registry:  # the user's own index is trusted; a project's may not be
            await _allow_file_hosts(yard, uv, variables, logins)

        first, *others = package.requirements
        command = [uv, "tool", "install", "--compile-bytecode", *(f"--with={r}" for r in others)]
        command += (f"{flag}={value}" for flag, value in package.options if flag == "--python")
        try:
            await yard.run(
                [*command, "--no-build", "--", first], variables, logins, only_fetches=True
            )
        except InstallError:  # something may have to be built, which runs the package's code
            await yard.run([*command, "--", first], variables, logins)
        return contents.of_uv(package, yard.folder)


async def _allow_file_hosts(
    yard: Yard, uv: str, variables: Mapping[str, str], logins: Sequence[Credential]
) -> None:
    """An index keeps its files on hosts that no setting names, perhaps at private addresses.

    So fetch one wheel that every index has. No package's code runs for that, which makes
    whichever host uv asks for the index's own.
    """
    probe = [uv, "pip", "install", "--no-deps", "--no-build", "--target=/tmp/probe", "wheel"]
    for _ in range(_MAX_DETOURS):
        with contextlib.suppress(InstallError):
            await yard.run(probe, {**variables, "UV_HTTP_RETRIES": "0"}, logins, is_quiet=True)
        if not yard.allow_refused():
            return
