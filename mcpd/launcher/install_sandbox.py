"""The sandbox of a package manager. It has a folder to fill, and can reach the registries."""

import collections
import contextlib
import dataclasses
import functools
import os
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import msgspec
import trio

from mcpd.base.text import one_line
from mcpd.config.references import literal
from mcpd.config.unit import Files, Limits, Unit
from mcpd.confine.plan import SandboxPlan, plan
from mcpd.confine.proxies import user_network
from mcpd.confine.system import SystemPaths
from mcpd.launcher.disk_watch import Storage
from mcpd.launcher.launch import LaunchContext, LaunchRequest, RunningSandbox, run_sandbox
from mcpd.launcher.network import SandboxNetwork
from mcpd.packages import registries
from mcpd.packages.launchers import Package
from mcpd.packages.registries import InstallError, Registries
from mcpd.packages.store import MOUNT
from mcpd_sandbox.egress.credentials import Credential
from mcpd_sandbox.egress.rules import PUBLIC, HostRule
from mcpd_sandbox.mounts import Bind, File

_ROUTINE_LINE = re.compile(r"npm (http|notice|warn deprecated)|.*complete log of this run|\s*$")
_MAX_UNFINISHED_LINE = 4096

Progress = Callable[[str], None]  # It is called with each line that the package manager prints.


class InstallSandbox:
    """Runs the commands of one install. Each gets a new sandbox; they share `folder` and a home."""

    registries: Registries  # `use` sets this.

    def __init__(
        self,
        unit: Unit,
        system: SystemPaths,
        context: LaunchContext,
        folder: Path,
        home: Path,
        progress: Progress,
    ) -> None:
        self.folder = folder
        self.files: dict[Path, str] = {}  # These are created in each sandbox.
        self.readable: list[Path] = []  # Each sandbox may read these folders.
        self.runtimes: list[Path] = []  # These folders hold code, so nothing in them is hidden.
        # A unit may give its server less than a package manager needs.
        default = Limits()
        self._limits = Limits(
            memory=max(unit.limits.memory, default.memory),
            cpu=max(unit.limits.cpu, default.cpu),
            tasks=max(unit.limits.tasks, default.tasks),
        )
        self._system = system
        self._context = context
        self._home = home
        self._progress = progress
        self._hosts = set(unit.network.allow)  # The package's code will reach these anyway.
        self._refused: set[str] = set()
        self._reached: set[str] = set()
        self._last_lines: collections.deque[str] = collections.deque(maxlen=8)

    def use(self, package: Package, chosen: Registries) -> None:
        """Choose the registries, and allow their hosts and folders."""
        self.registries = chosen
        self.readable += chosen.folders
        self._hosts.update(registries.hosts(chosen, package))

    def allow_refused(self) -> bool:
        """Allow the hosts that the last command was refused. Return whether there were any."""
        new = self._refused - self._hosts
        self._hosts |= new
        return bool(new)

    def allow_reached(self) -> None:
        """Allow the hosts that the last command used."""
        self._hosts |= self._reached

    @property
    def refusals(self) -> str | None:
        """Say which hosts the last command was refused, if any."""
        if not self._refused:
            return None
        hosts = ", ".join(sorted(self._refused))
        return f"The install was kept from {hosts}; if it needs that, allow it for the unit."

    async def run(
        self,
        command: Sequence[str],
        variables: Mapping[str, str] | None = None,
        logins: Sequence[Credential] = (),
        *,
        is_quiet: bool = False,
        reaches_public: bool = False,
    ) -> None:
        """Run one command to its end.

        Raises InstallError if it fails, and LaunchError or ConfinementError if it cannot start.
        """
        self._refused.clear()
        self._reached.clear()
        self._last_lines.clear()
        network = self._network(logins, reaches_public=reaches_public)
        planned = await self._plan(command, variables or {}, network)

        async with contextlib.AsyncExitStack() as cleanup:
            reader, writer = os.pipe()
            output = await cleanup.enter_async_context(trio.lowlevel.FdStream(reader))
            cleanup.callback(os.close, writer)
            no_input = os.open(os.devnull, os.O_RDONLY)
            cleanup.callback(os.close, no_input)
            request = LaunchRequest(
                name="install",
                plan=planned,
                system=self._system,
                limits=self._limits,
                storage=Storage(others=(self.folder, self._home)),
                network=network,
                streams=(no_input, writer, writer),
            )
            async with run_sandbox(self._context, request) as sandbox:
                outcome = await self._wait(sandbox, output, is_quiet=is_quiet)
                network.look_for_refusals()
        if isinstance(outcome, str):
            raise InstallError(outcome, "raise that in [limits], or make room for it")
        if outcome != 0:
            said = f"{os.path.basename(command[0])} said: {' | '.join(self._last_lines)}"
            raise InstallError(f"{said}. {self.refusals}" if self.refusals else said)

    def _network(self, logins: Sequence[Credential], *, reaches_public: bool) -> SandboxNetwork:
        hosts = set(self._hosts)
        if reaches_public:
            hosts.add(PUBLIC)
        settings = self._system.network
        user = user_network(settings)
        authorities = user.authorities
        if self.registries.ca_file:
            with_ca_file = msgspec.structs.replace(settings, ca_file=self.registries.ca_file)
            authorities += user_network(with_ca_file).authorities
        return SandboxNetwork(
            [HostRule.parse(host) for host in hosts],
            user._replace(proxy=user.proxy or self.registries.proxy, authorities=authorities),
            logins,
            closed_ports=lambda: {*self._system.http_ports, *self._context.closed_ports()},
            on_refusal=lambda refusal: self._refused.add(str(refusal.target)),
            on_connection=lambda target: self._reached.add(str(target)),
            note=self._last_lines.append,
            needs_gateway=True,
        )

    async def _plan(
        self, command: Sequence[str], variables: Mapping[str, str], network: SandboxNetwork
    ) -> SandboxPlan:
        """Plan the sandbox of a unit that has only this program, and add the install's parts."""
        grants = Files(read=tuple(literal(str(folder)) for folder in self.readable))
        unit = Unit(command=(literal(command[0]),), files=grants)
        make_plan = functools.partial(
            plan,
            unit,
            self._system,
            None,
            self._home,
            trust_bundle=network.trust_bundle(),
            is_install=True,
        )
        planned = await trio.to_thread.run_sync(make_plan, abandon_on_cancel=True)
        files = [File(path, text.encode()) for path, text in self.files.items()]
        runtimes = [Bind(folder, folder) for folder in self.runtimes]
        package = Bind(MOUNT, self.folder, writable=True)
        spec = dataclasses.replace(
            planned.spec,
            command=[planned.spec.command[0], *command[1:]],
            environment={**planned.spec.environment, **variables},
            mounts=[*planned.spec.mounts, *runtimes, package, *files],
        )
        return dataclasses.replace(planned, spec=spec)

    async def _wait(
        self, sandbox: RunningSandbox, output: trio.lowlevel.FdStream, *, is_quiet: bool
    ) -> int | str:
        """Return the command's exit status, or else say which limit it exceeded."""
        outcome: int | str = 0

        async def watch_limits() -> None:
            nonlocal outcome
            outcome = await sandbox.watch_limits()
            nursery.cancel_scope.cancel()

        async with trio.open_nursery() as nursery:
            nursery.start_soon(watch_limits)
            nursery.start_soon(self._read_output, output, is_quiet)
            outcome = await sandbox.wait()
            await trio.sleep(0.01)  # Its last lines may still be in the pipe.
            nursery.cancel_scope.cancel()
        return sandbox.why_killed() or outcome

    async def _read_output(self, output: trio.lowlevel.FdStream, is_quiet: bool) -> None:
        unfinished = b""
        async for chunk in output:
            *lines, unfinished = (unfinished[-_MAX_UNFINISHED_LINE:] + chunk).split(b"\n")
            for raw in lines:
                line = one_line(raw.decode(errors="replace"), 300)
                if not is_quiet:
                    self._progress(line)
                if not _ROUTINE_LINE.match(line):
                    self._last_lines.append(line)
