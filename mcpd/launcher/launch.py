"""The one place where mcpd starts a sandbox. Servers, installs and shells all come through here.

A caller decides what the sandbox holds, and says so in a `LaunchRequest`. `run_sandbox` then
adds what every sandbox gets: a cgroup, a task limit, a network, and a watchdog to ask.

1. Every launch stops at the gate: the sandbox exists, and its program has not yet run. Whatever
   needs the sandbox's namespaces is set up there. If that fails, the program never runs.
2. `run_sandbox` owns the cgroup, the network's tasks and the processes. When its block ends, it
   cancels the tasks, kills the processes and removes the cgroup, in that order.
3. Every operation that the file broker holds is resumed, whatever `on_held` does.
4. The caller owns the three streams and the home folder, and closes them after the block.
"""

import contextlib
import math
import os
import signal
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import structlog
import trio

from mcpd.base.errors import McpdError
from mcpd.base.text import one_line
from mcpd.config.unit import Limits
from mcpd.confine.plan import SandboxPlan
from mcpd.confine.system import SystemPaths
from mcpd.launcher.disk_watch import DiskWatch, Storage
from mcpd.launcher.network import SandboxNetwork
from mcpd.launcher.watchdog import Watchdog, out_of_memory
from mcpd.policy.redaction import AllSecrets
from mcpd_sandbox.broker.client import FileRefusal
from mcpd_sandbox.broker.rules import Rules
from mcpd_sandbox.cgroups import Budget, Cgroups, open_cgroups
from mcpd_sandbox.egress.namespace import Namespace
from mcpd_sandbox.errors import SandboxError
from mcpd_sandbox.launch import Sandbox, launch
from mcpd_sandbox.mounts import Scratch
from mcpd_sandbox.priority import lower_priority, lower_sessions
from mcpd_sandbox.processes import SandboxProcesses
from mcpd_sandbox.spec import Spec
from mcpd_sandbox.usage import Gauge, Usage, limit_tasks, oom_kills

Streams = tuple[int, int, int]  # These are the descriptors of stdin, stdout and stderr.

log = structlog.get_logger()


class LaunchError(McpdError):
    """The sandbox could not be built, so nothing was run."""

    @classmethod
    def from_error(cls, error: Exception) -> "LaunchError":
        if isinstance(error, trio.TooSlowError):
            return cls("its sandbox was not ready within start_timeout", "narrow its grants")
        if isinstance(error, McpdError | SandboxError):
            return cls(one_line(error.cause), one_line(error.fix))
        return cls(one_line(str(error)))


@dataclass(frozen=True)
class LaunchContext:
    """What all the sandboxes of one daemon, or of one command, share."""

    read_system: Callable[[], SystemPaths]
    cgroups: Cgroups
    closed_ports: Callable[[], Collection[int]] = tuple  # No sandbox may reach these.
    watchdog: Watchdog = field(default_factory=Watchdog)
    secrets: AllSecrets = field(default_factory=AllSecrets)


@contextlib.asynccontextmanager
async def command_context(system: SystemPaths) -> AsyncIterator[LaunchContext]:
    """Open a context for a command that runs sandboxes without the daemon."""
    async with open_cgroups(f"mcpd-command-{os.getpid()}") as cgroups:
        yield LaunchContext(lambda: system, cgroups, lambda: system.http_ports)


@dataclass(frozen=True, kw_only=True)
class LaunchRequest:
    """Everything in which one sandbox differs from another."""

    name: str  # The name of the cgroup starts with this.
    plan: SandboxPlan
    system: SystemPaths
    limits: Limits
    storage: Storage
    network: SandboxNetwork
    streams: Streams
    deadline: float = math.inf  # The program must have started by then, on trio's clock.
    at_gate: Callable[[int], None] = lambda pid: None
    on_file_refusal: Callable[[FileRefusal], None] = lambda refusal: None
    # If this is given, an operation that lacks a grant waits until it returns.
    on_held: Callable[[FileRefusal], Awaitable[None]] | None = None


@dataclass(frozen=True)
class RunningSandbox:
    """A sandbox whose program has started. It is valid inside the block of `run_sandbox`."""

    request: LaunchRequest
    nursery: trio.Nursery  # Its tasks are cancelled when the block ends.
    _context: LaunchContext
    _processes: Sandbox
    _cgroup: Path | None
    _disk: DiskWatch

    @property
    def pid(self) -> int:
        return self._processes.program.pid

    def signal(self, number: int) -> None:
        self._processes.program.signal(number)

    async def wait(self) -> int:
        """Return the program's exit status, or 128 plus the signal that ended it."""
        return await self._processes.wait()

    async def watch_limits(
        self,
        has_work: Callable[[], bool] = lambda: True,
        on_reading: Callable[[Usage], None] = lambda usage: None,
    ) -> str:
        """Wait until the sandbox exceeds a limit, and say which. The caller then ends it."""
        limits = self.request.limits
        cgroups = self._context.cgroups
        init = self._processes.init.pid
        scratch = [each.path for each in self.request.plan.spec.mounts if isinstance(each, Scratch)]
        gauge = Gauge(
            init, self._cgroup, limits.memory, is_limited=cgroups.enforces_limits, scratch=scratch
        )
        violations: list[str] = []

        def after_reading(usage: Usage) -> None:
            if not cgroups.limits_cpu:
                lower_sessions(gauge.pids())
            on_reading(usage)

        async def run(watch: Callable[..., Awaitable[str]], *arguments: object) -> None:
            violations.append(await watch(*arguments))
            nursery.cancel_scope.cancel()

        with contextlib.closing(gauge):
            async with trio.open_nursery() as nursery:
                nursery.start_soon(run, self._disk.watch, SandboxProcesses(init))
                await run(self._context.watchdog.watch, gauge, limits, has_work, after_reading)
        return violations[0]

    def look_for_file_refusals(self) -> bool:
        """Report those that are waiting. Return False if the file broker has died."""
        broker = self._processes.broker
        return broker is None or broker.catch_up(self._on_refusal)

    async def follow_broker(self) -> None:
        if self._processes.broker:
            await self._processes.broker.report(self._on_refusal)
            # Without the broker every file operation fails, so the program is better started anew.
            self._processes.init.signal(signal.SIGKILL)

    def _on_refusal(self, refusal: FileRefusal) -> None:
        if refusal.is_held:
            self.nursery.start_soon(self._settle, refusal)
        else:
            self.request.on_file_refusal(refusal)

    async def _settle(self, held: FileRefusal) -> None:
        assert self._processes.broker and self.request.on_held
        try:
            await self.request.on_held(held)
        except Exception:
            log.exception("bug while a server was held", unit=self.request.name)
        await self._processes.broker.resume(held)

    async def widen(self, rules: Rules, writable: Sequence[Path]) -> None:
        """Give the sandbox more grants. Raises SandboxError or OSError."""
        assert self._processes.broker
        await trio.to_thread.run_sync(self._disk.widen, writable)
        await self._processes.broker.widen(rules)

    def why_killed(self) -> str | None:
        """Say why the sandbox was ended from outside, if it was."""
        if not self.look_for_file_refusals():
            return "mcpd's file broker ended, so it lost access to its files"
        if oom_kills(self._cgroup):
            return out_of_memory(self.request.limits)
        return None


@contextlib.asynccontextmanager
async def run_sandbox(
    context: LaunchContext, request: LaunchRequest
) -> AsyncIterator[RunningSandbox]:
    """Run the request's program until the block ends. Raises LaunchError."""
    failure = None
    async with contextlib.AsyncExitStack() as cleanup, trio.open_nursery() as nursery:
        try:
            running = await _start(context, request, cleanup, nursery)
        except (McpdError, SandboxError, OSError, trio.TooSlowError) as error:
            failure = error  # The nursery would wrap it in an exception group.
        else:
            yield running
        nursery.cancel_scope.cancel()
    if failure:
        raise LaunchError.from_error(failure) from failure


async def _start(
    context: LaunchContext,
    request: LaunchRequest,
    cleanup: contextlib.AsyncExitStack,
    nursery: trio.Nursery,
) -> RunningSandbox:
    limits = request.limits
    with trio.fail_at(request.deadline):
        disk = await trio.to_thread.run_sync(
            DiskWatch, request.storage, limits.disk, abandon_on_cancel=True
        )

    async def at_gate(pid: int) -> None:
        namespace = Namespace(pid, request.system.paths.cache)
        cleanup.callback(namespace.close)
        if not context.cgroups.enforces_limits:
            # This bounds a fork bomb until the watchdog's next reading.
            limit_tasks(pid, 2 * limits.tasks)
        if not context.cgroups.limits_cpu:
            lower_priority(pid)
        disk.limit_file_size(pid)
        request.at_gate(pid)
        await request.network.start(namespace, nursery)

    budget = Budget(limits.memory, limits.cpu, limits.tasks)
    cgroup = await cleanup.enter_async_context(context.cgroups.group(request.name, budget))
    with trio.fail_at(request.deadline):
        launching = launch(_spec_of(request), request.streams, cgroup, at_gate)
        processes = await cleanup.enter_async_context(launching)
    running = RunningSandbox(request, nursery, context, processes, cgroup, disk)
    nursery.start_soon(running.follow_broker)
    return running


def _spec_of(request: LaunchRequest) -> Spec:
    spec = request.plan.spec
    if spec.file_rules and request.on_held:
        return replace(spec, file_rules=spec.file_rules._replace(asks=True))
    return spec
