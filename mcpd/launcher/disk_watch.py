"""Watches the disk space that one sandbox takes. `disk_rules` makes the decisions.

A user cannot set a quota, so a thread reads the free space, more often the less is left. It is a
thread because a busy event loop must not delay it, and a dead filesystem must not stall the loop.

1. The sandbox is measured only if it has run, and the free space has fallen or a minute has passed.
2. A home is measured by walking it. A grant may be huge and has other writers, so there the
   kernel's count of the sandbox's writes is used.
3. While a disk is in its reserve, the sandbox is paused for the measurement. One that must stop
   stays paused until the caller kills it.
"""

import contextlib
import itertools
import os
import resource
import threading
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import trio

from mcpd.launcher import disk_rules
from mcpd_sandbox.folder_walk import BLOCK, entries, space_of
from mcpd_sandbox.mountinfo import mount_table
from mcpd_sandbox.processes import SandboxProcesses

_ENTRIES_AT_START = 200  # A start looks at no more of a home than this.
_ENTRIES_BETWEEN_READINGS = 256
_ROUTINE_INTERVAL = 60
_ROUTINE_REST = 500  # A routine walk waits this many times as long as the last walk took.
_MIN_REST = 4  # Any other walk waits this many times as long, unless the disk is nearly full.
_FALL_BEFORE_FIRST_WALK = 256 << 20


class Storage(NamedTuple):
    """The places on disk where a sandbox can write."""

    home: Path | None = None  # The cap applies to this.
    others: Sequence[Path] = ()
    temporary: Path | None = None  # What this holds counts as part of the home.


@dataclass
class _Disk:
    path: Path
    device: int
    account: disk_rules.DiskAccount
    has_home: bool
    has_others: bool = False
    room: int = 0

    @property
    def is_low(self) -> bool:
        return self.room < self.account.reserve


class DiskWatch:
    """Making one reads the disk, so do that in a thread, before the program runs."""

    def __init__(self, storage: Storage, cap: int) -> None:
        self._storage = storage
        self._cap = cap
        self._disks = _find_disks(storage)
        self._ended = threading.Event()
        self._activity = Counter[str]()
        self._measured_at = time.monotonic()
        self._walk_time = 0.0
        self._is_paused = False
        self._home_size: int | None = None  # A large home is unknown until its first walk.
        self._home_ceiling = cap
        self._largest_file = 0
        if storage.home:
            with contextlib.closing(entries(storage.home)) as walk:
                found = list(itertools.islice(walk, _ENTRIES_AT_START))
            if len(found) < _ENTRIES_AT_START:
                self._home_size = sum(map(space_of, found))
                self._home_ceiling = disk_rules.home_ceiling(cap, self._home_size)
                self._largest_file = max((status.st_size for status in found), default=0)

    def limit_file_size(self, pid: int) -> None:
        """Bound what one write can take between two readings, if no existing file would suffer."""
        if self._storage.others or self._home_size is None:
            return
        home_room = self._home_ceiling - self._home_size
        limit = disk_rules.file_size_limit(self._disks[0].account, home_room, self._largest_file)
        if limit is not None:
            with contextlib.suppress(PermissionError):  # The user's own limit is lower.
                resource.prlimit(pid, resource.RLIMIT_FSIZE, (limit, limit))

    def widen(self, others: Sequence[Path]) -> None:
        """Watch these places instead of the storage's `others`. This reads the disk."""
        self._storage = self._storage._replace(others=others)
        known = {disk.device: disk for disk in self._disks}
        for disk in _find_disks(self._storage):
            known.setdefault(disk.device, disk).has_others = disk.has_others
        self._disks = list(known.values())

    async def watch(self, processes: SandboxProcesses) -> str:
        """Wait until the sandbox has taken too much, and say so. The caller then kills it."""
        own_thread = trio.CapacityLimiter(1)  # This must not use up the threads that others share.
        try:
            return await trio.to_thread.run_sync(
                self._poll, processes, abandon_on_cancel=True, limiter=own_thread
            )
        finally:
            self._ended.set()

    def _poll(self, processes: SandboxProcesses) -> str:
        while not self._ended.wait(self._interval()):
            self._read_free_space()
            if not self._needs_measuring():
                continue
            violation = self._measure(processes)
            if violation:
                processes.pause()
                return violation
            if self._is_paused:
                processes.resume()
                self._is_paused = False
        return ""  # The caller has been cancelled.

    def _home_room(self) -> int | None:
        if self._storage.home is None:
            return None
        return self._home_ceiling - (self._home_size or 0)

    def _interval(self) -> float:
        room = min((disk.room for disk in self._disks), default=1 << 60)
        return disk_rules.poll_interval(room, self._home_room())

    def _read_free_space(self) -> None:
        for disk in self._disks:
            with contextlib.suppress(OSError):  # A grant can be removed.
                disk.room = _space(disk.path).room
            disk.account.room = max(disk.account.room, disk.room)

    def _needs_measuring(self) -> bool:
        fallen = [disk for disk in self._disks if disk.account.needs_measuring(disk.room)]
        if any(disk.is_low for disk in fallen):
            return True
        rested = time.monotonic() - self._measured_at
        if rested < _MIN_REST * self._walk_time:
            return False
        if fallen or rested > max(_ROUTINE_INTERVAL, _ROUTINE_REST * self._walk_time):
            return True
        home_room = self._home_room()
        if home_room is None:
            return False
        if self._home_size is None:
            home_room = min(home_room, _FALL_BEFORE_FIRST_WALK)
        # Half is enough, since others may be freeing space at the same time.
        fall = sum(disk.account.room - disk.room for disk in self._disks if disk.has_home)
        return fall > home_room // 2

    def _measure(self, processes: SandboxProcesses) -> str | None:
        self._pause_if_low(processes)
        activity = processes.activity()
        recent = activity - self._activity
        self._activity = activity
        home_growth = 0
        if recent and self._storage.home:
            home_growth = self._measure_home(self._storage.home, processes, recent)
        self._measured_at = time.monotonic()
        if self._home_size is not None and self._home_size > self._home_ceiling:
            place = str(self._storage.home)
            if self._storage.temporary:
                place += ", with its TMPDIR,"
            return (
                f"its home {place} holds {_megabytes(self._home_size)}, more than its"
                f" disk limit ({_megabytes(self._cap)}). Nothing was deleted: remove files there,"
                " or raise disk in [limits]"
            )
        for disk in self._disks:
            growth = home_growth if disk.has_home else 0
            place = str(disk.path)
            if disk.has_others and disk.is_low:
                written = _written(recent, disk.path)
                if written > 2 * growth:
                    place = " or ".join(map(str, self._storage.others))
                growth = max(growth, written)
            if disk.account.charge(disk.room, growth):
                return (
                    f"it was filling the disk: it took {_megabytes(disk.account.taken)} of the"
                    f" last {_megabytes(disk.account.reserve)} by writing to {place}."
                    " Nothing was deleted: free some space on that disk"
                )
        return None

    def _pause_if_low(self, processes: SandboxProcesses) -> None:
        self._read_free_space()
        if not self._is_paused and any(disk.is_low for disk in self._disks):
            processes.pause()
            self._is_paused = True

    def _measure_home(self, home: Path, processes: SandboxProcesses, recent: Counter[str]) -> int:
        """Update the home's size, and return by how much it has grown."""
        began = time.monotonic()
        disk = self._disks[0]
        deleted = processes.deleted_files().values()
        devices = {each.device for each in self._disks if each.has_home}
        size = sum(space_of(status) for status in deleted if status.st_dev in devices)
        for folder in filter(None, (home, self._storage.temporary)):
            with contextlib.closing(entries(folder)) as walk:
                for count, status in enumerate(walk, 1):
                    size += space_of(status)
                    if count % _ENTRIES_BETWEEN_READINGS == 0:
                        if self._ended.is_set():
                            return 0
                        self._pause_if_low(processes)
        self._walk_time = time.monotonic() - began

        before = self._home_size
        if before is None:
            before = size - min(_written(recent, home), disk.account.room - disk.room)
            self._home_ceiling = disk_rules.home_ceiling(self._cap, before)
        self._home_ceiling = min(self._home_ceiling, disk_rules.home_ceiling(self._cap, size))
        self._home_size = size
        return size - before


class _Space(NamedTuple):
    capacity: int
    room: int


def _space(path: Path) -> _Space:
    """Read a filesystem's space. If inodes are scarcer than blocks, each counts as a block."""
    status = os.statvfs(path)
    capacity = status.f_blocks * status.f_frsize
    room = status.f_bavail * status.f_frsize
    if status.f_files:
        return _Space(min(capacity, status.f_files * BLOCK), min(room, status.f_favail * BLOCK))
    return _Space(capacity, room)


def _find_disks(storage: Storage) -> list[_Disk]:
    """Return each filesystem once. The one with the home comes first."""
    disks: dict[int, _Disk] = {}
    for path in filter(None, (storage.home, storage.temporary, *storage.others)):
        is_home = path in (storage.home, storage.temporary)
        folder = next(each for each in (path, *path.parents) if each.is_dir())
        device = folder.stat().st_dev
        capacity, room = _space(folder)
        if capacity or is_home:  # Some virtual filesystems report no size.
            account = disk_rules.DiskAccount(disk_rules.reserve_of(capacity), room)
            disk = disks.setdefault(device, _Disk(folder, device, account, is_home, room=room))
            if not is_home:
                disk.has_others = True
    return list(disks.values())


def _written(activity: Counter[str], path: Path) -> int:
    """Return the most that this activity can have added to the filesystem of `path`."""
    above = [mount for mount in mount_table().values() if path.is_relative_to(mount.path)]
    mount = max(reversed(above), key=lambda mount: len(str(mount.path)))
    if mount.filesystem in ("tmpfs", "zfs"):  # The kernel does not count their dirty pages.
        return max(activity["wchar"], activity["syscw"] * BLOCK)
    return max(0, activity["write_bytes"] - activity["cancelled_write_bytes"])


def _megabytes(size: int) -> str:
    return f"{size / (1 << 20):,.0f}M"
