"""Lowers the priority of a sandbox whose CPU the kernel does not limit."""

import contextlib
import os
import resource
from collections.abc import Iterable
from pathlib import Path

_NICENESS = 5  # A process then gets a third of the share of an ordinary one.


def lower_priority(pid: int) -> None:
    """Lower it for good. The process's children inherit both the priority and the limits."""
    for limit in resource.RLIMIT_NICE, resource.RLIMIT_RTPRIO:
        resource.prlimit(pid, limit, (0, 0))
    niceness = os.getpriority(os.PRIO_PROCESS, pid)
    os.setpriority(os.PRIO_PROCESS, pid, niceness + _NICENESS)


def lower_sessions(pids: Iterable[int]) -> None:
    """Lower each session too, since a kernel with autogroups divides the CPU among sessions first.

    Call this again and again: setsid() makes a new session, and the kernel accepts only ten such
    changes a second. The sandbox cannot undo one, because its /proc is read-only.
    """
    for pid in pids:
        with contextlib.suppress(OSError):
            file = Path(f"/proc/{pid}/autogroup")
            if file.read_text().endswith(" nice 0\n"):
                file.write_text(str(_NICENESS))
