"""A unit's whole sandbox: files, secrets, network and limits. Servers and shells share this."""

from __future__ import annotations

import contextlib
from collections.abc import AsyncIterator, Callable, Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import trio

from mcpd.audit.records import Recorder
from mcpd.base.json_store import StoreError
from mcpd.base.text import one_line
from mcpd.config.unit import Unit
from mcpd.confine.plan import SandboxPlan, plan
from mcpd.confine.proxies import user_network
from mcpd.confine.system import ConfinementError, SystemPaths
from mcpd.confine.writers import remember_granted
from mcpd.launcher.first_install import ensure_package
from mcpd.launcher.homes import open_home
from mcpd.launcher.network import Network
from mcpd.launcher.watchdog import Watchdog
from mcpd.policy.redaction import AllSecrets, Redactor
from mcpd.secrets.provision import Provision
from mcpd.secrets.store import SecretError
from mcpd_sandbox.cgroups import Budget, Cgroups
from mcpd_sandbox.egress.namespace import Namespace
from mcpd_sandbox.egress.rules import HostRule, Target
from mcpd_sandbox.errors import SandboxError
from mcpd_sandbox.launch import Sandbox, launch
from mcpd_sandbox.spec import Spec
from mcpd_sandbox.usage import Gauge, Usage, limit_tasks

if TYPE_CHECKING:
    from mcpd_sandbox.egress.gateway import BlockedAttempt


class NotEnclosed(Exception):
    """Nothing was run. The argument gives the cause and the fix."""


@dataclass(frozen=True)
class LaunchContext:
    """What every sandbox of one daemon, or of one command, is built on."""

    read_system: Callable[[], SystemPaths]
    cgroups: Cgroups
    closed_ports: Callable[[], Collection[int]] = tuple
    watchdog: Watchdog = field(default_factory=Watchdog)
    secrets: AllSecrets = field(default_factory=AllSecrets)


class UnitSandbox:
    sandbox: Sandbox
    plan: SandboxPlan
    system: SystemPaths
    network: Network
    group: Path | None

    def __init__(
        self,
        name: str,
        unit: Unit,
        reach: Sequence[HostRule],
        workspace: Path | None,
        launch_context: LaunchContext,
        note: Callable[[str], None],
        on_refusal: Callable[[BlockedAttempt], None],
        record: Recorder = lambda topic, outcome, detail: None,
    ) -> None:
        self.redactor = Redactor(launch_context.secrets)
        self._name = name
        self._unit = unit
        self._reach = reach
        self._workspace = workspace
        self._grounds = launch_context
        self._note: Callable[[str], None] = lambda text: note(self.redactor.text(text))
        self._on_refusal = on_refusal
        self._record = record
        self._provision = Provision(name, unit, self.redactor, self._note, record)

    def _on_passage(self, target: Target) -> None:
        self._record("egress", "allowed", self.redactor.text(str(target)))

    def _on_refused(self, refusal: BlockedAttempt) -> None:
        detail = ": ".join(filter(None, (str(refusal.target), refusal.cause)))
        self._record("egress", "refused", self.redactor.text(detail))
        self._on_refusal(refusal)

    @contextlib.asynccontextmanager
    async def running(
        self, streams: tuple[int, int, int], alter: Callable[[Spec], Spec] = lambda spec: spec
    ) -> AsyncIterator[None]:
        """Run the unit's command until the block ends. Raises NotEnclosed."""
        failure = None
        async with contextlib.AsyncExitStack() as cleanup, trio.open_nursery() as nursery:
            try:
                await self._build(streams, alter, cleanup, nursery)
            except (StoreError, ConfinementError, SandboxError, SecretError, OSError) as error:
                failure = one_line(str(error))
            except trio.TooSlowError:
                failure = "its sandbox was not ready within start_timeout; fix: narrow its grants"
            else:
                yield
            nursery.cancel_scope.cancel()
        if failure:
            raise NotEnclosed(failure)

    async def watch(self, has_work: Callable[[], bool], on_reading: Callable[[Usage], None]) -> str:
        """Returns how it went past its limits, once it has."""
        limits, is_limited = self._unit.limits, self._grounds.cgroups.enforces_limits
        gauge = Gauge(self.sandbox.init.pid, self.group, limits.memory, is_limited=is_limited)
        with contextlib.closing(gauge):
            return await self._grounds.watchdog.watch(gauge, limits, has_work, on_reading)

    async def _build(
        self,
        streams: tuple[int, int, int],
        alter: Callable[[Spec], Spec],
        cleanup: contextlib.AsyncExitStack,
        nursery: trio.Nursery,
    ) -> None:
        unit, provision = self._unit, self._provision
        system = await trio.to_thread.run_sync(self._grounds.read_system, abandon_on_cancel=True)
        await ensure_package(unit, system, self._note)
        secrets = await provision.fetch_all(system)  # outside the timeout: a person may be asked
        cleanup.callback(provision.close)
        self.network = network = Network(
            self._reach,
            user_network(system.network),
            list(provision.credentials.values()),
            self._grounds.closed_ports,
            self._on_refused,
            self._on_passage,
        )

        async def at_gate(pid: int) -> None:
            network.namespace = Namespace(pid, system.paths.cache)
            cleanup.callback(network.namespace.close)
            if not self._grounds.cgroups.enforces_limits:
                limit_tasks(pid, 2 * unit.limits.tasks)  # until the watchdog next looks
            provision.deliver_files(pid)
            await network.start(nursery, self._note)

        home = await cleanup.enter_async_context(
            open_home(system.paths, self._name, unit, self._workspace)
        )
        budget = Budget(unit.limits.memory, unit.limits.cpu, unit.limits.tasks)
        self.group = await cleanup.enter_async_context(
            self._grounds.cgroups.group(self._name, budget)
        )
        with trio.fail_after(unit.limits.start_timeout):
            self.plan = await trio.to_thread.run_sync(
                lambda: plan(unit, system, self._workspace, home, secrets, network.trust_bundle()),
                abandon_on_cancel=True,
            )
            if self.plan.writable:
                await trio.to_thread.run_sync(remember_granted, system.paths, self.plan.writable)
            self.system = system
            spec = alter(self.plan.spec)
            self.sandbox = await cleanup.enter_async_context(
                launch(spec, streams, self.group, at_gate)
            )
        provision.keep_fresh(nursery, system)
