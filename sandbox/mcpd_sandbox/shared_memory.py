"""Counts the memory that a sandbox holds in files: memfds, scratch folders and System V segments.

No process needs to map such memory, and many can. So each object is counted once, by its own
size, and its mappings are taken out of the processes' sums.
"""

import contextlib
import io
import os
import re
import socket
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from mcpd_sandbox.processes import SandboxProcesses

_HELPER = (sys.executable, "-I", "-S", str(Path(__file__).with_name("segments_helper.py")))
_INODE_SIZE = 1024  # tmpfs itself accounts this many bytes for a file.
_NOTABLE_CHANGE = 8 << 20
_READINGS_WITHOUT_SEGMENTS = 20
_MAPPING = re.compile(
    rb"^[0-9a-f]+-[0-9a-f]+ \S+ \S+ (\w+):(\w+) (\d+) *(.*)\n"
    rb"(?:.*\n)*?Pss: +(\d+).*\n(?:.*\n)*?Anonymous: +(\d+)",
    re.MULTILINE,
)


@dataclass
class HeldMemory:
    """One reading. It remembers which objects `size` includes."""

    size: int = 0
    devices: set[int] = field(default_factory=set)
    memfds: set[tuple[int, int]] = field(default_factory=set)
    has_segments: bool = False

    def mapped_by(self, pid: int) -> int:
        """Return how much of this process's proportional size is already in `size`."""
        try:
            smaps = Path(f"/proc/{pid}/smaps").read_bytes()
        except OSError:
            return 0
        total = 0
        for major, minor, inode, name, share, copied in _MAPPING.findall(smaps):
            device = os.makedev(int(major, 16), int(minor, 16))
            if name.startswith(b"/SYSV"):
                is_counted = self.has_segments
            else:
                is_counted = device in self.devices or (device, int(inode)) in self.memfds
            if is_counted:
                total += 1024 * max(0, int(share) - int(copied))
        return total


class SharedMemory:
    """Reads one sandbox. `scratch` has the paths, inside it, of its folders in memory."""

    def __init__(self, init: int, scratch: Sequence[Path]) -> None:
        self._init = init
        self._processes = SandboxProcesses(init)
        self._scratch = scratch
        self._on_machine_at_start = _shared_on_machine()
        self._segments: io.FileIO | None = None
        self._has_asked_for_segments = False
        self._readings = 0
        with open(os.memfd_create("probe")) as probe:
            self._memfd_device = os.fstat(probe.fileno()).st_dev

    def close(self) -> None:
        if self._segments:
            self._segments.close()

    def read(self) -> HeldMemory:
        held = HeldMemory()
        for path in self._scratch:
            with contextlib.suppress(OSError):  # The sandbox may have just ended.
                folder = f"{self._processes.root}{path}"
                status = os.statvfs(folder)
                held.size += (status.f_blocks - status.f_bfree) * status.f_frsize
                held.size += (status.f_files - status.f_ffree) * _INODE_SIZE
                held.devices.add(os.stat(folder).st_dev)
        for identity, file in self._processes.deleted_files().items():
            if file.st_dev == self._memfd_device:
                held.size += 512 * file.st_blocks
                held.memfds.add(identity)

        self._readings += 1
        if not self._has_asked_for_segments and self._may_have_segments():
            self._has_asked_for_segments = True
            self._segments = _open_segments(self._init)
        if self._segments:
            self._segments.seek(0)
            _, *rows = self._segments.readall().splitlines()
            held.size += sum(int(row.split()[-2]) for row in rows)  # This column is "rss".
            held.has_segments = True
        return held

    def _may_have_segments(self) -> bool:
        """Opening their list takes a process, which a quiet sandbox should not cost."""
        # Others may free as much as this sandbox takes, so a busy one is checked in any case.
        change = abs(_shared_on_machine() - self._on_machine_at_start)
        return change > _NOTABLE_CHANGE or self._readings > _READINGS_WITHOUT_SEGMENTS


def _shared_on_machine() -> int:
    text = Path("/proc/meminfo").read_bytes()
    return 1024 * int(text.partition(b"\nShmem:")[2].split()[0])


def _open_segments(init: int) -> io.FileIO | None:
    """Return None if the sandbox has ended, or the kernel has no System V segments."""
    ours, theirs = socket.socketpair()
    with ours, theirs, contextlib.suppress(OSError, subprocess.CalledProcessError):
        with open(f"/proc/{init}/ns/ipc", "rb") as namespace:
            subprocess.run(_HELPER, stdin=namespace, stdout=theirs.fileno(), env={}, check=True)
        _, [descriptor], _, _ = socket.recv_fds(ours, 1, 1)
        os.set_inheritable(descriptor, False)
        return io.FileIO(descriptor)
    return None
