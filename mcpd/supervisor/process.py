"""Carries an instance's messages to and from a sandboxed process."""

import contextlib
import os
import signal
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import trio

from mcpd.config.unit import Unit
from mcpd.confine.plan import Plan, plan
from mcpd.confine.site import Refused, Site
from mcpd.places import Places
from mcpd.protocol.framing import LineSplitter
from mcpd.supervisor.homes import open_home
from mcpd.supervisor.instance import Blame, Instance
from mcpd.supervisor.journal import StreamLog
from mcpd.text import one_line
from mcpd.wire import Wire
from mcpd_sandbox.cgroups import Cgroups
from mcpd_sandbox.errors import SandboxError
from mcpd_sandbox.launch import Sandbox, launch

GRACE = 2  # seconds after closing stdin, and again after SIGTERM


@dataclass(frozen=True)
class Sandboxed:
    """The transport of a unit that has a command."""

    name: str
    unit: Unit
    workspace: Path | None
    places: Places
    survey_site: Callable[[], Site]
    cgroups: Cgroups

    async def __call__(self, instance: Instance) -> None:
        """Run the process until it ends or `instance` is closed. Either way, both are over."""
        async with contextlib.AsyncExitStack() as cleanup:
            try:
                pipes = cleanup.enter_context(contextlib.closing(_Pipes()))
                with trio.fail_after(self.unit.limits.start_timeout):
                    instance.plan, group = await self._prepare(cleanup)
                    sandbox = await cleanup.enter_async_context(
                        launch(instance.plan.spec, pipes.theirs, group)
                    )
            except (Refused, SandboxError, OSError) as error:
                instance.close(Blame.SETUP, one_line(str(error)))
            except trio.TooSlowError:
                cause = "its sandbox was not ready within start_timeout; fix: narrow its grants"
                instance.close(Blame.SETUP, cause)
            else:
                pipes.release(*pipes.theirs)
                await _Relay(instance, sandbox, pipes).run()

    async def _prepare(self, cleanup: contextlib.AsyncExitStack) -> tuple[Plan, Path | None]:
        home = await cleanup.enter_async_context(
            open_home(self.places, self.name, self.unit, self.workspace)
        )
        planned = await trio.to_thread.run_sync(
            lambda: plan(self.unit, self.survey_site(), self.workspace, home),
            abandon_on_cancel=True,
        )
        return planned, await cleanup.enter_async_context(self.cgroups.group(self.name))


class _Pipes:
    def __init__(self) -> None:
        (stdin, self.stdin), (self.stdout, stdout), (self.stderr, stderr) = (
            os.pipe() for _ in range(3)
        )
        self.theirs = stdin, stdout, stderr
        self._open = {*self.theirs, self.stdin, self.stdout, self.stderr}
        for ours in self._open - set(self.theirs):
            os.set_blocking(ours, False)

    def release(self, *descriptors: int) -> None:
        for descriptor in self._open.intersection(descriptors):
            self._open.remove(descriptor)
            os.close(descriptor)

    def close(self) -> None:
        self.release(*self._open)


class _Relay:
    def __init__(self, instance: Instance, sandbox: Sandbox, pipes: _Pipes) -> None:
        self._instance = instance
        self._sandbox = sandbox
        self._pipes = pipes
        self._lines = LineSplitter(instance.limits.message)
        self._log = StreamLog(instance.journal, f"stderr[{instance.serial}]", instance.stderr)
        self._stdin = Wire(pipes.stdin, on_overflow=self._on_deaf)
        self._stdout = Wire(pipes.stdout, self._on_stdout)
        self._stderr = Wire(pipes.stderr, self._log.feed)
        self._exited = trio.Event()

    async def run(self) -> None:
        instance = self._instance
        instance.pid = self._sandbox.program.pid
        instance.transmit = self._stdin.send
        instance.connected.set()
        with self._stdout, self._stderr:
            async with trio.open_nursery() as watchers:
                watchers.start_soon(self._watch_stdout)
                watchers.start_soon(self._watch_exit)
                with self._stdin:
                    await instance.closed.wait()
                    self._stdin.flush()
                await self._stop()
                watchers.cancel_scope.cancel()
            self._drain()

    def _on_deaf(self) -> None:
        self._instance.close(Blame.SERVER, "it stopped reading its input")

    def _on_stdout(self, chunk: bytes) -> None:
        self._instance.receive(self._lines.feed(chunk))
        if self._lines.unfinished > self._lines.limit:
            self._instance.refuse_oversized()

    async def _watch_stdout(self) -> None:
        await self._stdout.ended()
        await trio.sleep(0.5)  # if it is exiting, its status makes a better reason
        self._instance.close(Blame.SERVER, "it closed its output")

    async def _watch_exit(self) -> None:
        status = await self._sandbox.wait()
        self._exited.set()
        self._drain()
        self._instance.close(Blame.SERVER, _describe(status))

    def _drain(self) -> None:
        """Take its last words. Bounded, because a child of the server may still be writing."""
        for wire in self._stdout, self._stderr:
            for _ in range(16):
                if not wire.read():
                    break
        self._log.finish()

    async def _stop(self) -> None:
        """Ask twice. Leaving the sandbox's block then kills whatever is left."""
        self._pipes.release(self._pipes.stdin)
        ending = self._instance.ending
        with trio.move_on_after(0 if ending and ending.blame is Blame.SERVER else GRACE):
            await self._exited.wait()
        self._sandbox.program.signal(signal.SIGTERM)
        with trio.move_on_after(GRACE):
            await self._exited.wait()


def _describe(status: int) -> str:
    if status - 128 in set(signal.Signals):
        return f"it was killed by {signal.Signals(status - 128).name}"
    return f"it exited with status {status}"
