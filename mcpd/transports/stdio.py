"""Carries an instance's messages to and from a sandboxed process, over its stdin and stdout.

`StdioTransport` serves all the instances of one service. For each instance it makes the pipes and
starts the sandbox, and it closes both before it returns. `_ProcessRelay` runs in between.
"""

from __future__ import annotations

import contextlib
import os
import signal
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import trio

from mcpd.config.unit import Unit
from mcpd.confine.offers import Offer
from mcpd.confine.plan import SandboxPlan
from mcpd.launcher import hints
from mcpd.launcher.file_questions import FileQuestions
from mcpd.launcher.host_questions import HostQuestions
from mcpd.launcher.launch import LaunchContext, LaunchError, RunningSandbox
from mcpd.launcher.unit_sandbox import UnitSandbox
from mcpd.policy.redaction import Redactor
from mcpd.protocol.framing import LineSplitter
from mcpd.reactor import BufferedDescriptor
from mcpd.supervisor import abuse_limits
from mcpd.supervisor.instance import FailureKind, Instance
from mcpd.supervisor.unit_log import StreamLog
from mcpd_sandbox.egress.rules import HostRule
from mcpd_sandbox.usage import Usage

if TYPE_CHECKING:
    from mcpd_sandbox.egress.gateway import BlockedAttempt

_COST_OF_A_LINE = 40  # The log puts about this many bytes before each line.
_MAX_DRAINED_CHUNKS = 16
_STOP_TIMEOUT = 2  # A server gets this many seconds after stdin closes, and again after SIGTERM.


class StdioTransport:
    """The transport of a unit that has a command."""

    def __init__(
        self, name: str, unit: Unit, workspace: Path | None, launch_context: LaunchContext
    ) -> None:
        self.name = name
        self.unit = unit
        self.workspace = workspace
        self.launch_context = launch_context
        self._host_rules: Sequence[HostRule] = unit.reach()
        self._running: dict[Instance, RunningSandbox] = {}
        self._for_next_start: dict[Path | None, Sequence[Offer]] = {}  # The key is a project.

    async def __call__(self, instance: Instance) -> None:
        """Run the process until it ends or `instance` is closed. Each of those causes the other."""

        def redact(text: str) -> str:
            return unit_sandbox.redactor.text(text)

        def on_refusal(refusal: BlockedAttempt) -> None:
            hint = hints.for_refusal(self.name, refusal)
            redacted = redact(hint.refused)
            if redacted != hint.refused:  # The server put a secret in the host's name.
                hint = hints.Hint(redacted)
            instance.on_refused(hint)

        host_questions = HostQuestions(
            instance.ask_for_grant,
            is_starting=lambda: not instance.is_ready,
            open_calls=lambda: instance.open_requests,
            redact=redact,
        )
        unit_sandbox = UnitSandbox(
            self.name,
            self.unit,
            self._host_rules,
            self.workspace,
            self.launch_context,
            instance.note,
            on_refusal,
            instance.on_refused,
            instance.unit_log.record,
            project=instance.project,
            file_questions=self._file_questions(instance),
            host_questions=host_questions,
        )
        instance.redact = unit_sandbox.redactor
        instance.diagnose = lambda error: self._diagnose(instance, error)
        try:
            with contextlib.closing(_Pipes()) as pipes:
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(self._run, instance, unit_sandbox, pipes)
                    await instance.closed.wait()
                    if not instance.connected.is_set():  # A secret's source may take minutes.
                        nursery.cancel_scope.cancel()
        except OSError as error:
            instance.close(FailureKind.SETUP, f"its pipes cannot be made: {error.strerror}")
        finally:
            self._running.pop(instance, None)

    def _file_questions(self, instance: Instance) -> FileQuestions:
        def on_widened(plan: SandboxPlan) -> None:
            instance.plan = plan
            instance.listener.on_widened()

        def restart(granted: Sequence[Offer]) -> None:
            self._for_next_start[instance.project] = granted
            cause = "it must start anew to get what the user allowed, so the call can be made again"
            instance.close(FailureKind.NONE, cause, is_urgent=True)

        return FileQuestions(
            instance.ask_for_grant,
            lambda: instance.is_ready and bool(instance.open_requests),
            on_widened,
            restart,
            self._for_next_start.pop(instance.project, ()),
        )

    async def _run(self, instance: Instance, unit_sandbox: UnitSandbox, pipes: _Pipes) -> None:
        try:
            async with unit_sandbox.running(pipes.theirs) as sandbox:
                pipes.release(*pipes.theirs)
                self._running[instance] = sandbox
                instance.grants = unit_sandbox.grants
                sandbox.request.network.allow(self._host_rules)  # They may have changed.
                await _ProcessRelay(instance, sandbox, unit_sandbox.redactor, pipes).run()
        except LaunchError as error:
            instance.close(FailureKind.SETUP, str(error), error=error)

    def _diagnose(self, instance: Instance, error: str) -> None:
        sandbox = self._running.get(instance)
        if sandbox:
            if sandbox.request.network.look_for_refusals():
                instance.on_refused(hints.for_no_network(self.name))
            sandbox.look_for_file_refusals()

    def allow(self, reach: Sequence[HostRule]) -> None:
        self._host_rules = reach
        for sandbox in self._running.values():
            sandbox.request.network.allow(reach)

    async def settled(self) -> None:
        while not all(sandbox.request.network.is_settled for sandbox in self._running.values()):
            await trio.sleep(0.01)


class _Pipes:
    """The three pipes of one process. `stdin`, `stdout` and `stderr` are the daemon's ends."""

    def __init__(self) -> None:
        their_stdin, self.stdin = os.pipe()
        self.stdout, their_stdout = os.pipe()
        self.stderr, their_stderr = os.pipe()
        self.theirs = their_stdin, their_stdout, their_stderr
        ours = self.stdin, self.stdout, self.stderr
        self._open = {*self.theirs, *ours}
        for descriptor in ours:
            os.set_blocking(descriptor, False)

    def release(self, *descriptors: int) -> None:
        for descriptor in self._open.intersection(descriptors):
            self._open.remove(descriptor)
            os.close(descriptor)

    def close(self) -> None:
        self.release(*self._open)


class _ProcessRelay:
    """Connects a running process to its instance, and closes the instance if the process fails."""

    def __init__(
        self, instance: Instance, sandbox: RunningSandbox, redactor: Redactor, pipes: _Pipes
    ) -> None:
        self._instance = instance
        self._sandbox = sandbox
        self._redact = redactor
        self._pipes = pipes
        self._lines = LineSplitter(instance.limits.message)
        self._log = StreamLog(
            instance.unit_log, f"stderr[{instance.serial}]", instance.stderr, redactor
        )
        self._stdin = BufferedDescriptor(pipes.stdin, on_overflow=self._on_stdin_overflow)
        self._stdout = BufferedDescriptor(pipes.stdout, self._on_stdout)
        self._stderr = BufferedDescriptor(pipes.stderr, self._on_stderr)
        self._stderr_limit = abuse_limits.stderr_bytes()
        self._exited = trio.Event()

    async def run(self) -> None:
        instance = self._instance
        instance.pid = self._sandbox.pid
        instance.plan = self._sandbox.request.plan
        instance.outbox = self._stdin
        instance.connected.set()
        with self._stdout, self._stderr:
            async with trio.open_nursery() as watchers:
                watchers.start_soon(self._watch_stdout)
                watchers.start_soon(self._watch_exit)
                watchers.start_soon(self._watch_usage)
                with self._stdin:
                    await instance.closed.wait()
                    self._stdin.flush()
                await self._stop()
                watchers.cancel_scope.cancel()
            self._drain()

    def _on_stdin_overflow(self) -> None:
        self._instance.close(FailureKind.SERVER, "it stopped reading its input")

    def _on_stdout(self, chunk: bytes) -> None:
        lines = self._lines.feed(chunk)
        self._instance.receive(map(self._redact, lines))
        if self._lines.unfinished > self._lines.limit:
            self._instance.refuse_oversized()

    def _on_stderr(self, chunk: bytes) -> None:
        size = len(chunk) + _COST_OF_A_LINE * chunk.count(b"\n")
        if self._stderr_limit.take(size, trio.current_time()):
            self._log.feed(chunk)
        else:
            self._instance.close(FailureKind.SERVER, "it flooded its stderr", is_urgent=True)

    async def _watch_stdout(self) -> None:
        await self._stdout.ended()
        await trio.sleep(0.5)  # If it is exiting, its status is the better reason.
        self._instance.close(FailureKind.SERVER, "it closed its output")

    async def _watch_usage(self) -> None:
        instance = self._instance
        last_seen_id = 0

        def has_work() -> bool:
            """A request that began and ended between two readings also counts as work."""
            nonlocal last_seen_id
            was_asked = instance.last_upstream_id != last_seen_id
            last_seen_id = instance.last_upstream_id
            return was_asked or instance.listener.has_work()

        def keep(usage: Usage) -> None:
            instance.usage = usage

        violation = await self._sandbox.watch_limits(has_work, keep)
        instance.close(FailureKind.SERVER, violation, is_urgent=True)

    async def _watch_exit(self) -> None:
        status = await self._sandbox.wait()
        self._exited.set()
        self._drain()
        self._instance.diagnose("\n".join(self._instance.stderr))
        reason = self._sandbox.why_killed() or _describe_exit(status)
        self._instance.close(FailureKind.SERVER, reason)

    def _drain(self) -> None:
        """Read the last output. This is bounded, since a child of the server may still write."""
        for stream in self._stdout, self._stderr:
            for _ in range(_MAX_DRAINED_CHUNKS):
                if not stream.read():
                    break
        self._log.finish()

    async def _stop(self) -> None:
        """Close stdin, then send SIGTERM. The end of the sandbox's block kills whatever is left."""
        self._pipes.release(self._pipes.stdin)
        reason = self._instance.exit_reason
        assert reason
        if reason.is_urgent:
            return
        if reason.kind is not FailureKind.SERVER:
            with trio.move_on_after(_STOP_TIMEOUT):
                await self._exited.wait()
        self._sandbox.signal(signal.SIGTERM)
        with trio.move_on_after(_STOP_TIMEOUT):
            await self._exited.wait()
        if not self._exited.is_set():
            self._instance.report(f"it ignored SIGTERM for {_STOP_TIMEOUT} s, and was killed")


def _describe_exit(status: int) -> str:
    if status - 128 in set(signal.Signals):
        return f"it was killed by {signal.Signals(status - 128).name}"
    return f"it exited with status {status}"
