"""What a sandbox uses: from its cgroup where that counts, and otherwise from its processes."""

import contextlib
import os
import re
import resource
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from mcpd_sandbox.cgroups import counter
from mcpd_sandbox.shared_memory import HeldMemory, SharedMemory


class Usage(NamedTuple):
    memory: int  # bytes
    tasks: int
    cpu: float  # seconds so far
    is_limited: bool = False  # by the kernel, which then counts the two below
    oom_kills: int = 0
    refused_forks: int = 0


def limit_tasks(pid: int, count: int) -> None:
    """A bound that needs no cgroup. Before Linux 5.14 it would count the user's other processes."""
    if tuple(map(int, re.findall(r"\d+", os.uname().release)[:2])) >= (5, 14):
        with contextlib.suppress(PermissionError):  # the user's own limit is lower
            resource.prlimit(pid, resource.RLIMIT_NPROC, (count, count))


def oom_kills(group: Path | None) -> int:
    return counter(group, "memory.events", "oom_kill")


class Gauge:
    """Reads one sandbox. If it `is_limited`, its group has the memory and pids controllers.

    Otherwise memory is counted exactly, which is slow, only if a rough sum is over `exact_above`.
    `scratch` has the paths of the sandbox's folders in memory.
    """

    def __init__(
        self,
        init: int,
        group: Path | None,
        exact_above: int,
        *,
        is_limited: bool,
        scratch: Sequence[Path] = (),
    ) -> None:
        self._init = init
        self._group = group
        self._exact_above = exact_above
        self._shared = None if group and is_limited else SharedMemory(init, scratch)
        self._pids: list[int] = []
        self._last_run_times: object = None
        self._cpu_stat: int | None = None  # kept open, since opening costs four times the read

    def close(self) -> None:
        if self._shared:
            self._shared.close()
        if self._cpu_stat is not None:
            os.close(self._cpu_stat)

    def read(self) -> Usage:
        if not self._group:
            self._pids = _family(self._init)
        self._last_run_times = self._run_times()
        if self._shared is None:
            assert self._group
            return _from_cgroup(self._group)
        return _from_processes(self.pids(), self._shared.read(), self._exact_above)

    def pids(self) -> list[int]:
        return _members(self._group) if self._group else self._pids

    def has_run(self) -> bool:
        """Since the last reading, which holds until then. This takes microseconds."""
        times = self._run_times()
        return not times or times != self._last_run_times

    def _run_times(self) -> object:
        with contextlib.suppress(OSError):
            if self._group:
                if self._cpu_stat is None:
                    self._cpu_stat = os.open(self._group / "cpu.stat", os.O_RDONLY)
                return os.pread(self._cpu_stat, 64, 0)  # it begins with the total
            inside = os.listdir(f"/proc/{self._init}/root/proc")
            if sum(map(str.isdigit, inside)) == len(self._pids):  # else the reading missed one
                return [time.clock_gettime_ns(_cpu_clock(pid)) for pid in self._pids]
        return None


def _cpu_clock(pid: int) -> int:
    """As clock_getcpuclockid(3), which Python lacks."""
    return ~pid << 3 | 2


def _from_cgroup(group: Path) -> Usage:
    return Usage(
        int((group / "memory.current").read_text()),
        int((group / "pids.current").read_text()),
        counter(group, "cpu.stat", "usage_usec") / 1e6,
        True,
        oom_kills(group),
        counter(group, "pids.events", "max"),
    )


def _members(group: Path) -> list[int]:
    with contextlib.suppress(OSError):  # it may have just ended
        return list(map(int, (group / "cgroup.procs").read_text().split()))
    return []


def _family(init: int) -> list[int]:
    import psutil

    with contextlib.suppress(OSError, psutil.Error):
        return [init, *(each.pid for each in psutil.Process(init).children(recursive=True))]
    return []


def _from_processes(pids: list[int], held: HeldMemory, exact_above: int) -> Usage:
    import psutil

    memory = held.size
    tasks = 0
    cpu = 0.0
    for pid in pids:
        with contextlib.suppress(psutil.Error), (process := psutil.Process(pid)).oneshot():
            memory += process.memory_info().rss
            tasks += process.num_threads()
            cpu += sum(process.cpu_times()[:4])  # with that of the children it has waited for
    if memory > exact_above:
        memory = held.size
        for pid in pids:
            # A mapping can come or go between two reads, and must never be counted twice.
            counted = held.mapped_by(pid)
            own = _unreclaimable(pid)
            counted = max(counted, held.mapped_by(pid))
            memory += max(0, own - counted)
    return Usage(memory, tasks, cpu)


def _unreclaimable(pid: int) -> int:
    """Its share of what no file backs. The kernel would drop the pages of a mapped file."""
    for file in "smaps_rollup", "status":  # an undumpable process closes the first
        with contextlib.suppress(OSError):
            text = Path(f"/proc/{pid}/{file}").read_bytes()
            return 1024 * sum(map(int, re.findall(rb"\n(?:Pss_|Rss)(?:Anon|Shmem):\s+(\d+)", text)))
    return 0
