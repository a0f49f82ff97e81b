"""Processes by descriptor: starting one with nothing but the given files, and signalling it."""

import contextlib
import fcntl
import functools
import operator
import os
import signal
from collections.abc import Callable, Sequence
from pathlib import Path

import trio

_CATCHABLE = signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}


def spawn(
    command: Sequence[str],
    descriptors: Sequence[int],
    through: Callable[[Callable[[], int]], int] = operator.call,
) -> int:
    """Start `command` in a new session, with no environment and `descriptors` as 0, 1, 2 and so on.

    It spawns from the calling thread, unlike trio.lowlevel.open_process: a parent-death signal
    fires when the parent *thread* ends, and trio's worker threads expire. `through` is given the
    last step, which uses no path, and may take it in a lasting thread of its own.
    """
    with contextlib.ExitStack() as cleanup:
        actions: list[tuple[int, ...]] = [(os.POSIX_SPAWN_CLOSE, fd) for fd in _inheritable()]
        for number, descriptor in enumerate(descriptors):
            # Out of the target range, so that one move cannot overwrite the source of the next.
            copy = fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, len(descriptors))
            cleanup.callback(os.close, copy)
            actions.append((os.POSIX_SPAWN_DUP2, copy, number))
        spawn_now = functools.partial(
            os.posix_spawn,
            command[0],
            list(command),
            {},
            file_actions=actions,
            setsid=True,
            setsigmask=(),
            setsigdef=_CATCHABLE,
        )
        return through(spawn_now)


def _inheritable() -> list[int]:
    found = []
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        with contextlib.suppress(OSError):  # the listing's own descriptor is closed by now
            if os.get_inheritable(descriptor):
                found.append(descriptor)
    return found


class Process:
    """A handle that cannot come to mean another process, as a bare pid can."""

    def __init__(self, pid: int) -> None:
        self.pid = pid
        self._handle = os.pidfd_open(pid)

    def close(self) -> None:
        os.close(self._handle)

    def signal(self, number: int) -> None:
        with contextlib.suppress(ProcessLookupError):
            signal.pidfd_send_signal(self._handle, number)

    def fact(self, name: str) -> int:
        """A number from /proc/PID/status."""
        status = Path(f"/proc/{self.pid}/status").read_bytes()
        return int(status.partition(f"\n{name}:".encode())[2].split()[0])

    async def ended(self) -> None:
        await trio.lowlevel.wait_readable(self._handle)

    async def status(self) -> int:
        """Wait for a child to end, without reaping it. A signal counts as 128 plus its number."""
        await self.ended()
        result = os.waitid(os.P_PIDFD, self._handle, os.WEXITED | os.WNOWAIT)
        assert result is not None
        return result.si_status + (0 if result.si_code == os.CLD_EXITED else 128)
