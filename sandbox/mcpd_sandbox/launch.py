"""Build a sandbox, check it, and only then let the program in."""

import contextlib
import os
import shutil
import signal
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path

import trio

from mcpd_sandbox import gate, mountinfo, mounts, seccomp
from mcpd_sandbox.broker.client import BrokerChannel
from mcpd_sandbox.errors import SandboxError
from mcpd_sandbox.spawn import Process, spawn
from mcpd_sandbox.spec import Spec

# The hard forms: --unshare-all would carry on without a user or cgroup namespace.
_ISOLATION = (
    *(f"--unshare-{kind}" for kind in ("user", "pid", "net", "ipc", "uts", "cgroup")),
    *("--hostname", "sandbox", "--cap-drop", "ALL", "--new-session", "--die-with-parent"),
)
# Before bubblewrap starts, so that the group is also the root of the cgroup namespace.
_JOIN_CGROUP = ("/bin/sh", "-c", 'echo 0 >"$0" && exec "$@"')
# Not the user's PATH: a folder on it may be one that a sandbox can write to.
_SYSTEM_PATH = "/usr/bin:/bin:/usr/local/bin:/run/current-system/sw/bin"
_APPARMOR_SWITCH = Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")

AtGate = Callable[[int], Awaitable[None]]


@dataclass(frozen=True)
class Sandbox:
    """A running program. bubblewrap forwards no signals, so send them to `program`."""

    program: Process
    init: Process  # every process in the sandbox descends from this
    broker: BrokerChannel | None
    _monitor: Process

    async def wait(self) -> int:
        """The program's exit status, or 128 plus the signal that ended it."""
        return await self._monitor.status()


@contextlib.asynccontextmanager
async def launch(
    spec: Spec,
    streams: tuple[int, int, int],
    cgroup: Path | None = None,
    at_gate: AtGate | None = None,
) -> AsyncIterator[Sandbox]:
    """Run `spec` with `streams` as its stdin, stdout and stderr. The caller closes those.

    `at_gate` gets the pid that the program will have, once the sandbox stands and before it runs.

    Raises SandboxError, having run nothing of `spec`, if any protection cannot be set up.
    Leaving the block kills every process in the sandbox and waits for them. So does the end of
    the calling thread, however it comes.
    """
    async with contextlib.AsyncExitStack() as cleanup:
        try:
            sandbox = await _build(spec, streams, cgroup, at_gate, cleanup)
        except gate.NeverReady as error:
            raise _explain(str(error)) from error
        except OSError as error:
            raise SandboxError(f"the sandbox cannot be built: {error}", "try again") from error
        yield sandbox


async def _build(
    spec: Spec,
    streams: tuple[int, int, int],
    cgroup: Path | None,
    at_gate: AtGate | None,
    cleanup: contextlib.AsyncExitStack,
) -> Sandbox:
    def hold(pid: int) -> Process:
        return cleanup.enter_context(contextlib.closing(Process(pid)))

    script = gate.go_script(spec.command, spec.environment)
    expected = mountinfo.expect(each for each in spec.mounts if isinstance(each, mounts.Bind))
    broker = None
    if spec.file_rules:
        broker = cleanup.enter_context(contextlib.closing(BrokerChannel(spec.file_rules)))
    with gate.Gate() as waiting:
        # The program's streams ride above bubblewrap's own, which it would keep open for ever.
        descriptors = [*[waiting.inner.fileno()] * 3, *streams]
        monitor = hold(_start_bubblewrap(spec, descriptors, cgroup, broker))
        cleanup.push_async_callback(_reap, monitor)

        program = hold(await waiting.ready())
        init = hold(program.fact("PPid"))
        cleanup.push_async_callback(_kill_namespace, init)
        mountinfo.confirm(expected, program.pid)
        # The init arms its parent-death signal, then loads the filter, in a race with the gate.
        while init.fact("Seccomp_filters") < program.fact("Seccomp_filters"):
            await trio.sleep(0.001)
        if broker:
            await broker.enforce(program.pid)
        if at_gate:
            await at_gate(program.pid)
        await waiting.go(script)
    return Sandbox(program, init, broker, monitor)


def _start_bubblewrap(
    spec: Spec, descriptors: list[int], cgroup: Path | None, broker: BrokerChannel | None
) -> int:
    bubblewrap = shutil.which("bwrap", path=_SYSTEM_PATH)
    if bubblewrap is None:
        raise SandboxError("bubblewrap is not installed", "install the package `bubblewrap`")
    with contextlib.ExitStack() as files:

        def descriptor_for(content: bytes) -> int:
            memory = os.memfd_create("sandbox")
            descriptors.append(memory)
            files.callback(os.close, memory)
            os.pwrite(memory, content, 0)
            return len(descriptors) - 1

        rules = descriptor_for(
            seccomp.program(unix_sockets=spec.unix_sockets, is_brokered=bool(broker))
        )
        command = [
            *([*_JOIN_CGROUP, str(cgroup / "cgroup.procs")] if cgroup else []),
            bubblewrap,
            *_ISOLATION,
            *mounts.arguments(spec.mounts, descriptor_for),
            *("--seccomp", str(rules), "--chdir", str(spec.cwd), "--clearenv", gate.PROGRAM),
        ]
        return spawn(command, descriptors, broker.start) if broker else spawn(command, descriptors)


async def _kill_namespace(init: Process) -> None:
    """The kernel kills a pid namespace with its init, which is the last to go."""
    init.signal(signal.SIGKILL)
    with trio.move_on_after(5, shield=True):  # a process can be stuck in a dead filesystem
        await init.ended()


async def _reap(monitor: Process) -> None:
    # The whole group, since it holds a half-built sandbox until that gets a session of its own.
    os.killpg(monitor.pid, signal.SIGKILL)
    with trio.CancelScope(shield=True):
        await monitor.ended()
    os.waitpid(monitor.pid, 0)


def _explain(said: str) -> SandboxError:
    cause = f"the sandbox cannot be built: {said or 'bubblewrap ended without a word'}"
    if "Unknown option" in said:
        return SandboxError(cause, "upgrade bubblewrap to 0.8 or later")
    if not any(sign in said for sign in ("namespace", "uid map", "RTM_NEWADDR")):
        return SandboxError(cause, "check that the path it names exists and that you can read it")
    if _APPARMOR_SWITCH.exists() and _APPARMOR_SWITCH.read_text().strip() == "1":
        return SandboxError(
            cause,
            "install apparmor-profiles, copy bwrap-userns-restrict from"
            " /usr/share/apparmor/extra-profiles to /etc/apparmor.d, and load it with"
            " `apparmor_parser -r`",
        )
    return SandboxError(
        cause,
        "allow unprivileged user namespaces (sysctl user.max_user_namespaces and"
        " kernel.unprivileged_userns_clone, or your container's seccomp profile)",
    )
