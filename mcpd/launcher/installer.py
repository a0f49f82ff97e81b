"""Installs a unit's package completely or not at all, in sandboxes without the user's files."""

import contextlib
from collections.abc import AsyncIterator
from pathlib import Path

import msgspec
import trio

from mcpd.base import files
from mcpd.base.errors import McpdError
from mcpd.base.json_store import StoreError
from mcpd.base.symlinks import follow, real
from mcpd.config.unit import Unit
from mcpd.confine import runtime
from mcpd.confine.system import ConfinementError, SystemPaths
from mcpd.launcher import install_cache, install_pythons, install_settings, install_steps
from mcpd.launcher.install_sandbox import InstallSandbox, Progress
from mcpd.launcher.launch import LaunchContext, command_context
from mcpd.packages import contents, launchers
from mcpd.packages.contents import InstalledPackage, NpmLock
from mcpd.packages.launchers import Package
from mcpd.packages.registries import InstallError
from mcpd.packages.store import PackageLock, PackageStore, Release
from mcpd_sandbox.errors import SandboxError


class Installer:
    """Manages the releases of one unit's package. Every method raises InstallError.

    The daemon passes its own `context`. Without one, each install opens a context for itself.
    """

    def __init__(
        self,
        unit: Unit,
        package: Package,
        system: SystemPaths,
        progress: Progress,
        context: LaunchContext | None = None,
    ) -> None:
        self.warning: str | None = None  # An install that succeeded may leave one.
        self._unit = unit
        self._package = package
        self._system = system
        self._progress = progress
        self._context = context
        self._store = PackageStore(system.paths, package)

    async def ensure(self) -> Release:
        """Make the package ready to run. Versions are resolved only if none are locked."""
        async with self._exclusive() as lock:
            if lock is None:
                release = await self._install()
                self._store.switch(release, None)
                return release
            release = await self._restore(lock.current)
            if release != lock.current:
                self._store.switch(release, lock.previous)
            return release

    async def update(self, *, force: bool) -> tuple[Release | None, Release]:
        """Resolve the versions again. Return the release before and the release after."""
        async with self._exclusive() as lock:
            new = await self._install()
            if lock is None:
                self._store.switch(new, None)
                return None, new
            old = lock.current
            if force or old.versions != new.versions:
                self._store.switch(new, old)
                return old, new
            if self._store.is_whole(old):
                return old, old
            self._store.switch(new, lock.previous)
            return new, new

    async def roll_back(self) -> tuple[Release, Release]:
        """Go back to the previous release. Return the release before and the release after."""
        async with self._exclusive() as lock:
            if lock is None or lock.previous is None:
                raise InstallError(f"{self._package.name} has no earlier release")
            earlier = await self._restore(lock.previous)
            self._store.switch(earlier, lock.current)
            return lock.current, earlier

    @contextlib.asynccontextmanager
    async def _exclusive(self) -> AsyncIterator[PackageLock | None]:
        """Keep other installs out. Afterwards, delete the releases that the lock does not name."""
        with (files.private_folder(self._store.folder) / "busy").open("w") as busy:
            while not files.try_lock(busy.fileno()):
                await trio.sleep(0.1)
            try:
                lock = self._store.locked()
                try:
                    yield lock
                finally:
                    with trio.CancelScope(shield=True):
                        await trio.to_thread.run_sync(self._store.remove_unused)
            except StoreError as error:
                raise InstallError(error.cause, error.fix, error.code) from error

    async def _restore(self, release: Release) -> Release:
        """Return a release that has the same versions and can run, installing it if need be."""
        if self._store.is_whole(release):
            return release
        if self._package.manager == "npm" and self._store.path(release).is_dir():
            # Unlike a venv, node_modules does not record where its interpreter is.
            return msgspec.structs.replace(release, interpreter=str(await self._interpreter()))
        new = await self._install(like=release)
        for name, version in release.versions.items():
            if new.versions.get(name, version) != version:
                cause = f"its files or its interpreter are gone, and {name} {version} cannot be had"
                fix = "run `mcpd update`, which moves to newer versions"
                raise InstallError(f"{self._package.name} was not restored: {cause}", fix)
        return new

    async def _interpreter(self) -> Path:
        """This may ask a version manager, which can be slow."""
        return await trio.to_thread.run_sync(self._find_interpreter, abandon_on_cancel=True)

    def _find_interpreter(self) -> Path:
        try:
            found = runtime.interpreter_for(self._unit.command, self._package, self._system)
            folder = follow(found.parent)
        except (ConfinementError, OSError) as error:
            raise self._not_installed(error) from error
        if self._system.writers.planted_link(folder):
            return found  # The link stays in the path, so that the sandbox's plan checks it.
        return folder.real / found.name  # fnm makes a new link to this folder for each shell.

    async def _install(self, like: Release | None = None) -> Release:
        """Fill a new folder, with the versions of `like` if that is given."""
        self._check_variables()
        interpreter = await self._interpreter()
        folder = self._store.new_folder()
        home = self._store.new_folder()
        timeout = self._unit.limits.install_timeout
        run_steps = self._with_npm if self._package.manager == "npm" else self._with_uv
        try:
            async with self._open_context() as context:
                sandbox = InstallSandbox(
                    self._unit, self._system, context, folder, home, self._progress
                )
                with trio.fail_after(timeout):
                    found = await run_steps(sandbox, interpreter, like)
            if self._package.manager == "npm":  # In uv's case, the folder holds uv's own cache.
                install_cache.keep(home, folder)
        except trio.TooSlowError:
            cause = f"it took over install_timeout ({timeout:g} s)"
            raise self._not_installed(InstallError(cause, "raise that in [limits]")) from None
        except (McpdError, SandboxError, OSError, ValueError) as error:
            raise self._not_installed(error) from error
        self.warning = sandbox.refusals  # A script may ignore a download that failed.
        interpreter = found.interpreter or interpreter
        return Release(folder.name, found.version, found.program, str(interpreter), found.versions)

    def _check_variables(self) -> None:
        """Refuse a unit that tries to choose its registry in [env], which no install sees."""
        for name in self._unit.env:
            if launchers.chooses_registry(self._package, name):
                cause = f"{name} in [env] is for the server, and no install sees it"
                flag = launchers.registry_flag(self._package, name)
                if flag:
                    raise InstallError(cause, f"put {flag}=URL in the command instead")
                raise InstallError(cause, "put it in your own settings instead")

    def _not_installed(self, error: Exception) -> InstallError:
        prefix = f"{self._package.name} was not installed"
        if isinstance(error, McpdError | SandboxError):
            return InstallError(f"{prefix}: {error.cause}", error.fix)
        return InstallError(f"{prefix}: {error}")

    def _open_context(self) -> contextlib.AbstractAsyncContextManager[LaunchContext]:
        if self._context:
            return contextlib.nullcontext(self._context)
        return command_context(self._system)

    async def _with_npm(
        self, sandbox: InstallSandbox, node: Path, like: Release | None
    ) -> InstalledPackage:
        package = self._package
        command = self._unit.command
        system = self._system
        npm = await trio.to_thread.run_sync(
            runtime.beside, node, "npm", system, abandon_on_cancel=True
        )
        sandbox.use(package, install_settings.of_npm(package, command[0], npm, node, system))
        if "registry" not in sandbox.registries.settings:
            await self._allow_default_registry(sandbox, npm, node)

        wanted: list[str] | NpmLock
        if like is None:
            wanted = launchers.as_written(package, command)
        elif self._store.npm_lock(like.folder).exists():
            wanted = NpmLock(self._store.npm_lock(like.folder).read_bytes())
        else:  # mcpd 0.1.0 kept no copy of npm's lock.
            wanted = launchers.at_versions(package, like.versions)
        lock = await install_steps.with_npm(sandbox, npm, node, wanted)
        files.replace(self._store.npm_lock(sandbox.folder.name), lock.content)
        return lock.contents(package, sandbox.folder)

    async def _allow_default_registry(self, sandbox: InstallSandbox, npm: Path, node: Path) -> None:
        """An npm that the user did not install could name any host as its default registry."""
        if all(install_settings.is_installed(real(each), self._system) for each in (npm, node)):
            await install_steps.allow_default_registry(sandbox, npm)
        elif not self._unit.network.allow:
            cause = f"{npm} lies in a project or a checkout, so it may not choose the registry"
            raise InstallError(cause, "name yours with `npm config set registry URL`")

    async def _with_uv(
        self, sandbox: InstallSandbox, python: Path, like: Release | None
    ) -> InstalledPackage:
        sandbox.use(self._package, install_settings.of_uv(self._package, self._system))
        pythons = await trio.to_thread.run_sync(
            install_pythons.of_user, self._system, abandon_on_cancel=True
        )
        sandbox.runtimes += install_pythons.folders_of(pythons)
        pythons.append(python)
        await install_steps.with_uv(sandbox, pythons, self._package, like.versions if like else {})
        return contents.of_uv(self._package, sandbox.folder, pythons)
