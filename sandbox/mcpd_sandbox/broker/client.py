"""The owner's side of the broker. One broker process serves all of an owner's sandboxes."""

import contextlib
import marshal
import math
import os
import signal
import socket
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import trio

from mcpd_sandbox.broker import listening
from mcpd_sandbox.broker.rules import Reason, Rules
from mcpd_sandbox.errors import SandboxError
from mcpd_sandbox.spawn import Process, spawn

# Without the site module it starts sooner, and takes less memory.
_PROGRAM = """
import sys
sys.path.append(sys.argv[1])
from mcpd_sandbox.broker.serving import main
main()
"""
_MAX_REPORT = 32 << 10
_IDLE_TIMEOUT = 10  # seconds for which the broker outlives its last sandbox
_ENDED = "the file broker has ended"


class FileRefusal(NamedTuple):
    """One operation that a sandbox was refused."""

    operation: str  # such as read, write, create, remove or find
    path: str  # for the operation dial, which is any connection by IP, its ADDRESS:PORT
    reason: Reason
    is_held: bool = False  # if so, the sandbox waits until this is passed to `resume`


class _BrokerProcess:
    """It runs while some sandbox needs it, and ends with this process at the latest."""

    def __init__(self) -> None:
        self._pid = 0
        self._socket: socket.socket | None = None
        self._users = 0
        self._idle_timer = trio.CancelScope()

    @contextlib.contextmanager
    def in_use(self) -> Iterator[socket.socket]:
        """Yield the socket of a broker that is running, or that is about to."""
        if self._socket and os.waitpid(self._pid, os.WNOHANG)[0]:
            self._socket.close()
            self._socket = None
        if self._socket is None:
            self._socket = self._start()
        self._idle_timer.cancel()
        self._users += 1
        try:
            yield self._socket
        finally:
            self._users -= 1
            if not self._users:
                self._idle_timer = trio.CancelScope()
                trio.lowlevel.spawn_system_task(self._stop_when_idle, self._idle_timer)

    async def _stop_when_idle(self, timer: trio.CancelScope) -> None:
        with timer:
            await trio.sleep(_IDLE_TIMEOUT)
        if timer.cancel_called or self._socket is None:
            return
        self._socket.close()
        self._socket = None
        with contextlib.closing(Process(self._pid)) as process:
            process.signal(signal.SIGKILL)
            await process.ended()
            os.waitpid(process.pid, 0)

    def _start(self) -> socket.socket:
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        command = [sys.executable, "-I", "-S", "-c", _PROGRAM, str(Path(__file__).parents[2])]
        with theirs:
            self._pid = spawn(command, [theirs.fileno(), 2, 2])
        ours.send(marshal.dumps(listening.call_numbers()))
        ours.setblocking(False)  # a broker that is stuck must not stall its owner
        return ours


_process = _BrokerProcess()


def warm_up() -> None:
    """Start the broker now, so that it loads while a sandbox is being planned."""
    with contextlib.suppress(SandboxError, OSError):  # the launch will say why
        if listening.obstacle() is None:
            with _process.in_use():
                pass


class BrokerChannel:
    """One sandbox's connection to the broker. Closing it ends the broker's service."""

    def __init__(self, rules: Rules) -> None:
        self._rules = rules
        self._cleanup = contextlib.ExitStack()
        self._broker = self._cleanup.enter_context(_process.in_use())
        ours, self._theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._channel = trio.socket.from_stdlib_socket(ours)
        self._pid = 0
        self._one_change = trio.Lock()
        self._outcomes_in, self._outcomes = trio.open_memory_channel[str](math.inf)

    def close(self) -> None:
        self._cleanup.close()
        self._theirs.close()
        self._channel.close()

    def start(self, spawn_now: Callable[[], int]) -> int:
        """Call `spawn_now` so that the new process has the broker's filter. Returns its pid."""

        def work(listener: int) -> int:
            try:
                socket.send_fds(self._broker, [b"."], [listener, self._theirs.fileno()])
            finally:
                os.close(listener)
                self._theirs.close()
            return spawn_now()

        has_grants = bool(self._rules.read or self._rules.write or self._rules.asks)
        return self._cleanup.enter_context(listening.filtered_thread(work, has_grants=has_grants))

    async def enforce(self, pid: int) -> None:
        """Put the rules in force, while `pid` waits at the gate. Raises SandboxError."""
        self._pid = pid
        await self._send_rules(self._rules)
        answer = await self._channel.recv(_MAX_REPORT)
        problem = marshal.loads(answer)[1] if answer else _ENDED
        if problem:
            raise SandboxError(f"its files cannot be guarded: {problem}", "run `mcpd doctor`")

    async def widen(self, rules: Rules) -> None:
        """Replace the rules by ones with more grants, and mount those. Raises SandboxError.

        The sandbox must have been started with `asks`, and `report` must be running. The new
        `home_mounts` must include each new grant in the home.
        """
        async with self._one_change:
            with trio.CancelScope(shield=True):  # or its outcome would be taken for the next one's
                await self._send_rules(rules)
                problem = await anext(self._outcomes, _ENDED)
        if problem:
            raise SandboxError(f"it cannot be given this while it runs: {problem}", "restart it")

    async def resume(self, refusal: FileRefusal) -> None:
        """Have the broker handle the held calls again. `refusal` must be as it was reported."""
        with contextlib.suppress(OSError):  # the sandbox has ended
            key = refusal.operation, refusal.path, refusal.reason.value
            await self._channel.send(marshal.dumps(key))

    async def _send_rules(self, rules: Rules) -> None:
        memory = os.memfd_create("rules")  # they can be larger than a message
        with contextlib.ExitStack() as cleanup, contextlib.suppress(ConnectionError):
            cleanup.callback(os.close, memory)
            os.pwrite(memory, marshal.dumps((self._pid, tuple(rules))), 0)
            rights = socket.SOL_SOCKET, socket.SCM_RIGHTS, memory.to_bytes(4, sys.byteorder)
            await self._channel.sendmsg([b"."], [rights])

    async def report(self, on_refusal: Callable[[FileRefusal], None]) -> None:
        """Pass on each refusal. It returns only if the broker has died."""
        with self._outcomes_in:
            while self.catch_up(on_refusal):
                await trio.lowlevel.wait_readable(self._channel)

    def catch_up(self, on_refusal: Callable[[FileRefusal], None]) -> bool:
        """Pass on the refusals that are waiting. Returns whether the broker is still there."""
        while True:
            try:
                message = os.read(self._channel.fileno(), _MAX_REPORT)
            except BlockingIOError:
                return True
            except ConnectionError:
                return False
            if not message:
                return False
            match marshal.loads(message):
                case "refusal", operation, path, reason, is_held:
                    on_refusal(FileRefusal(operation, path, Reason(reason), is_held))
                case "enforced", problem:
                    with contextlib.suppress(trio.ClosedResourceError):
                        self._outcomes_in.send_nowait(problem)
