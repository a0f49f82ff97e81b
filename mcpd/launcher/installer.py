"""Installs a unit's package, all or nothing, in sandboxes that hold nothing of the user's."""

import contextlib
from collections.abc import AsyncIterator
from pathlib import Path

import msgspec
import trio

from mcpd.base import files
from mcpd.base.symlinks import follow, real
from mcpd.config.unit import Unit
from mcpd.confine import runtime
from mcpd.confine.system import ConfinementError, SystemPaths
from mcpd.launcher import install_settings, install_steps
from mcpd.launcher.install_sandbox import InstallSandbox, Progress
from mcpd.launcher.launch import LaunchContext, LaunchError, command_context
from mcpd.packages import contents, launchers
from mcpd.packages.contents import Contents, NpmLock
from mcpd.packages.launchers import Package
from mcpd.packages.registries import InstallError
from mcpd.packages.store import BadLock, Lock, PackageStore, Release
from mcpd_sandbox.errors import SandboxError


class Installer:
    """For one unit that has a package. Methods raise InstallError."""

    def __init__(
        self,
        unit: Unit,
        package: Package,
        system: SystemPaths,
        progress: Progress,
        context: LaunchContext | None = None,
    ) -> None:
        self._unit = unit
        self._package = package
        self._site = system
        self._progress = progress
        self._context = context
        self._shelf = PackageStore(system.paths, package)
        self.warning: str | None = None  # about an install that succeeded

    async def ensure(self) -> Release:
        """Resolves versions only if none are locked."""
        async with self._exclusive() as lock:
            if lock is None:
                self._shelf.switch(release := await self._install(), None)
                return release
            release = await self._restored(lock.current)
            if release != lock.current:
                self._shelf.switch(release, lock.previous)
            return release

    async def update(self, *, force: bool) -> tuple[Release | None, Release]:
        """Resolve the versions anew. Returns the release before and the one after."""
        async with self._exclusive() as lock:
            new = await self._install()
            if lock is None:
                self._shelf.switch(new, None)
                return None, new
            old = lock.current
            if force or old.versions != new.versions:
                self._shelf.switch(new, old)
                return old, new
            if self._shelf.is_whole(old):
                return old, old
            self._shelf.switch(new, lock.previous)
            return new, new

    async def roll_back(self) -> tuple[Release, Release]:
        async with self._exclusive() as lock:
            if not (lock and lock.previous):
                raise InstallError(f"{self._package.name} has no earlier release")
            earlier = await self._restored(lock.previous)
            self._shelf.switch(earlier, lock.current)
            return lock.current, earlier

    @contextlib.asynccontextmanager
    async def _exclusive(self) -> AsyncIterator[Lock | None]:
        """Keeps other processes out, and clears away whatever the lock file does not name."""
        with (files.private_folder(self._shelf.folder) / "busy").open("w") as busy:
            while not files.try_lock(busy.fileno()):
                await trio.sleep(0.1)
            try:
                lock = self._shelf.locked()
            except BadLock as error:
                raise InstallError(str(error)) from error
            try:
                yield lock
            finally:
                with trio.CancelScope(shield=True):
                    await trio.to_thread.run_sync(self._shelf.tidy)

    async def _restored(self, release: Release) -> Release:
        """The same versions, fit to run even if their folder or interpreter has gone."""
        if self._shelf.is_whole(release):
            return release
        if self._package.manager == "npm" and self._shelf.path(release).is_dir():
            # Unlike a venv, node_modules does not say where its interpreter is.
            return msgspec.structs.replace(release, interpreter=str(await self._interpreter()))
        new = await self._install(like=release)
        for name, version in release.versions.items():
            if new.versions.get(name, version) != version:
                cause = f"its files or its interpreter are gone, and {name} {version} cannot be had"
                fix = "run `mcpd update`, which moves to newer versions"
                raise InstallError(f"{self._package.name} was not restored: {cause}; fix: {fix}")
        return new

    async def _interpreter(self) -> Path:
        """This may ask a version manager, which can be slow."""
        return await trio.to_thread.run_sync(self._find_interpreter, abandon_on_cancel=True)

    def _find_interpreter(self) -> Path:
        try:
            found = runtime.interpreter_for(self._unit.command, self._package, self._site)
            folder = follow(found.parent)
        except (ConfinementError, OSError) as error:
            raise InstallError(f"{self._package.name} was not installed: {error}") from error
        if self._site.writers.planted_link(folder):
            return found  # so that planning the sandbox sees the link, and judges it
        return folder.real / found.name  # fnm makes a link to that folder for each shell

    async def _install(self, like: Release | None = None) -> Release:
        package, timeout = self._package, self._unit.limits.install_timeout
        for name in self._unit.env:
            if launchers.chooses_registry(package, name):
                cause = f"{name} in [env] is for the server, and no install sees it"
                flag = launchers.registry_flag(package, name)
                fix = f"put {flag}=URL in the command" if flag else "put it in your own settings"
                raise InstallError(f"{cause}; fix: {fix} instead")
        interpreter = await self._interpreter()
        folder, home = self._shelf.new_folder(), self._shelf.new_folder()
        try:
            async with self._open_context() as context:
                yard = InstallSandbox(self._unit, self._site, context, folder, home, self._progress)
                steps = self._with_npm if package.manager == "npm" else self._with_uv
                with trio.fail_after(timeout):
                    found = await steps(yard, interpreter, like)
        except trio.TooSlowError:
            cause = f"it took over install_timeout ({timeout:g} s); fix: raise that in [limits]"
            raise InstallError(f"{package.name} was not installed: {cause}") from None
        except (
            InstallError,
            LaunchError,
            ConfinementError,
            SandboxError,
            OSError,
            ValueError,
        ) as error:
            raise InstallError(f"{package.name} was not installed: {error}") from error
        self.warning = yard.refusals  # a script may shrug off a failed download
        return Release(folder.name, found.version, found.program, str(interpreter), found.versions)

    def _open_context(self) -> contextlib.AbstractAsyncContextManager[LaunchContext]:
        if self._context:
            return contextlib.nullcontext(self._context)
        return command_context(self._site)

    async def _with_npm(self, yard: InstallSandbox, node: Path, like: Release | None) -> Contents:
        package, command = self._package, self._unit.command
        npm = await trio.to_thread.run_sync(
            runtime.beside, node, "npm", self._site, abandon_on_cancel=True
        )
        yard.use(package, install_settings.of_npm(package, command[0], npm, node, self._site))
        is_own = all(install_settings.is_installed(real(each), self._site) for each in (npm, node))
        if (
            is_own and "registry" not in yard.registries.settings
        ):  # another's could ask for any host
            await install_steps.allow_default_registry(yard, npm)
        wanted: list[str] | NpmLock = launchers.as_written(package, command)
        if like and self._shelf.npm_lock(like.folder).exists():
            wanted = NpmLock(self._shelf.npm_lock(like.folder).read_bytes())
        elif like:  # mcpd 0.1.0 kept no copy of npm's lock
            wanted = launchers.at_versions(package, like.versions)
        lock = await install_steps.with_npm(yard, npm, wanted)
        files.replace(self._shelf.npm_lock(yard.folder.name), lock.content)
        return lock.contents(package, yard.folder)

    async def _with_uv(self, yard: InstallSandbox, python: Path, like: Release | None) -> Contents:
        yard.use(self._package, install_settings.of_uv(self._package, self._site))
        await install_steps.with_uv(yard, python, self._package, like.versions if like else {})
        return contents.of_uv(self._package, yard.folder)
