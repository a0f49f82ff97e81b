"""The sandbox in which a package manager works: a folder to fill, and a way to the registries."""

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
from mcpd.confine.plan import plan
from mcpd.confine.proxies import user_network
from mcpd.confine.system import SystemPaths
from mcpd.launcher.abuse_limits import Meter
from mcpd.launcher.network import Network
from mcpd.packages import registries
from mcpd.packages.launchers import Package
from mcpd.packages.registries import InstallError, Registries
from mcpd.packages.store import MOUNT
from mcpd_sandbox import usage
from mcpd_sandbox.egress.credentials import Credential
from mcpd_sandbox.egress.namespace import Namespace
from mcpd_sandbox.egress.rules import PUBLIC, HostRule
from mcpd_sandbox.errors import SandboxError
from mcpd_sandbox.launch import Sandbox, launch
from mcpd_sandbox.mounts import Bind, File

_INTERVAL = 0.5

_CHATTER = re.compile(r"npm (http|notice|warn deprecated)|.*complete log of this run|\s*$")

Progress = Callable[[str], None]  # takes each line that the package manager prints


class InstallSandbox:
    """Each command gets a sandbox of its own. They share `folder` and a home."""

    registries: Registries

    def __init__(
        self, unit: Unit, system: SystemPaths, folder: Path, home: Path, progress: Progress
    ) -> None:
        self.folder = folder
        self.files: dict[Path, str] = {}  # made in each sandbox
        # A package manager needs more than many a server is given.
        self._limits = Limits(
            memory=max(unit.limits.memory, Limits().memory),
            tasks=max(unit.limits.tasks, Limits().tasks),
        )
        self._site = system
        self._home = home
        self._progress = progress
        self._hosts = set(unit.network.allow)  # the package's code will reach these anyway
        self._refused: set[str] = set()
        self._reached: set[str] = set()

    def use(self, package: Package, chosen: Registries) -> None:
        self.registries = chosen
        self._hosts.update(registries.hosts(chosen, package))

    def allow_refused(self) -> bool:
        """Allow the hosts that the last command was refused. Returns whether there were any."""
        new = self._refused - self._hosts
        self._hosts |= new
        return bool(new)

    def allow_reached(self) -> None:
        """Keep open the hosts that the last command used."""
        self._hosts |= self._reached

    async def run(
        self,
        command: Sequence[str],
        variables: Mapping[str, str] | None = None,
        logins: Sequence[Credential] = (),
        *,
        is_quiet: bool = False,
        reaches_public: bool = False,
    ) -> None:
        """Raises InstallError, ConfinementError or SandboxError."""
        self._refused.clear()
        self._reached.clear()
        network = self._network(self._hosts | {PUBLIC} if reaches_public else self._hosts, logins)
        indexes = Files(read=tuple(literal(str(each)) for each in self.registries.folders))
        program = Unit(command=(literal(command[0]),), files=indexes)
        planning = functools.partial(
            plan, program, self._site, None, self._home, trust_bundle=network.trust_bundle()
        )
        spec = (await trio.to_thread.run_sync(planning, abandon_on_cancel=True)).spec
        made = (File(path, text.encode()) for path, text in self.files.items())
        spec = dataclasses.replace(
            spec,
            command=[spec.command[0], *command[1:]],
            environment={**spec.environment, **(variables or {})},
            mounts=[*spec.mounts, Bind(MOUNT, self.folder, writable=True), *made],
        )
        last: collections.deque[str] = collections.deque(maxlen=8)
        ours, theirs = os.pipe()
        async with contextlib.AsyncExitStack() as cleanup:
            output = await cleanup.enter_async_context(trio.lowlevel.FdStream(ours))
            cleanup.callback(os.close, theirs)
            cleanup.callback(os.close, nothing := os.open(os.devnull, os.O_RDONLY))
            failure: Exception | None = None
            async with trio.open_nursery() as nursery:

                async def at_gate(pid: int) -> None:
                    network.namespace = Namespace(pid, self._site.paths.cache)
                    cleanup.callback(network.namespace.close)
                    await network.start(nursery, last.append, watch=True)
                    usage.limit_tasks(pid, 2 * self._limits.tasks)  # until the next look

                nursery.start_soon(self._listen, output, last, is_quiet)
                try:
                    async with launch(spec, (nothing, theirs, theirs), None, at_gate) as sandbox:
                        status = await self._watch(sandbox)
                        network.look_for_refusals()
                except (SandboxError, InstallError) as error:
                    failure = error
                await trio.sleep(0.01)  # for its last words
                nursery.cancel_scope.cancel()
        if failure:
            raise failure
        if status:
            said = f"{os.path.basename(command[0])} said: {' | '.join(last)}"
            raise InstallError(f"{said}. {self.refusals}" if self.refusals else said)

    @property
    def refusals(self) -> str | None:
        """What the last command was kept from, and the fix."""
        if not self._refused:
            return None
        hosts = ", ".join(sorted(self._refused))
        return f"The install was kept from {hosts}; if it needs that, allow it for the unit."

    async def _watch(self, sandbox: Sandbox) -> int:
        """Its exit status. Raises InstallError if it uses too much."""
        meter = Meter(self._limits)
        gauge = usage.Gauge(sandbox.init.pid, None, self._limits.memory, is_limited=False)
        with contextlib.closing(gauge):
            while True:
                with trio.move_on_after(_INTERVAL):
                    return await sandbox.wait()
                used = await trio.to_thread.run_sync(gauge.read)
                if fault := meter.judge(used, trio.current_time(), has_work=True):
                    raise InstallError(f"{fault}; fix: raise that in [limits]")

    def _network(self, hosts: set[str], logins: Sequence[Credential]) -> Network:
        chosen, user = self.registries, user_network(self._site.network)
        if chosen.ca_file:
            named = user_network(
                msgspec.structs.replace(self._site.network, ca_file=chosen.ca_file)
            )
            user = user._replace(authorities=user.authorities + named.authorities)
        return Network(
            list(map(HostRule.parse, hosts)),
            user._replace(proxy=user.proxy or chosen.proxy),
            logins,
            lambda: self._site.http_ports,
            lambda refusal: self._refused.add(str(refusal.target)),
            lambda target: self._reached.add(str(target)),
        )

    async def _listen(
        self, output: trio.lowlevel.FdStream, last: collections.deque[str], is_quiet: bool
    ) -> None:
        unfinished = b""
        async for chunk in output:
            *lines, unfinished = (unfinished[-4096:] + chunk).split(b"\n")
            for line in (one_line(each.decode(errors="replace"), 300) for each in lines):
                if not is_quiet:
                    self._progress(line)
                if not _CHATTER.match(line):
                    last.append(line)
