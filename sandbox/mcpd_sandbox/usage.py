"""What a sandbox uses: from its cgroup where that counts, and otherwise from its processes."""

import contextlib
import os
import re
import resource
from pathlib import Path
from typing import NamedTuple

from mcpd_sandbox.cgroups import counter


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


def from_cgroup(group: Path) -> Usage:
    """The group must have the memory and pids controllers."""
    return Usage(
        int((group / "memory.current").read_text()),
        int((group / "pids.current").read_text()),
        counter(group, "cpu.stat", "usage_usec") / 1e6,
        True,
        oom_kills(group),
        counter(group, "pids.events", "max"),
    )


def from_processes(init: int, group: Path | None, exact_above: int) -> Usage:
    """Memory is counted exactly, which is slow, only if a rough sum is over `exact_above`."""
    import psutil

    memory = tasks = 0
    cpu = 0.0
    pids: list[int] = []
    with contextlib.suppress(OSError, psutil.Error):  # it may have just ended
        if group:
            pids = list(map(int, (group / "cgroup.procs").read_text().split()))
        else:
            pids = [init, *(each.pid for each in psutil.Process(init).children(recursive=True))]
    for pid in pids:
        with contextlib.suppress(psutil.Error), (process := psutil.Process(pid)).oneshot():
            memory += process.memory_info().rss
            tasks += process.num_threads()
            cpu += sum(process.cpu_times()[:4])  # with that of the children it has waited for
    if memory > exact_above:
        memory = sum(map(_unreclaimable, pids))
    return Usage(memory, tasks, cpu)


def _unreclaimable(pid: int) -> int:
    """Its share of what no file backs. The kernel would drop the pages of a mapped file."""
    for file in "smaps_rollup", "status":  # an undumpable process closes the first
        with contextlib.suppress(OSError):
            text = Path(f"/proc/{pid}/{file}").read_bytes()
            return 1024 * sum(map(int, re.findall(rb"\n(?:Pss_|Rss)(?:Anon|Shmem):\s+(\d+)", text)))
    return 0
