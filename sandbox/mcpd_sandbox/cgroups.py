"""A v2 cgroup for each sandbox, all beneath the group that this process was started in."""

import contextlib
import itertools
import os
from collections.abc import AsyncIterator
from pathlib import Path
from typing import NamedTuple

import trio

from mcpd_sandbox.mountinfo import mount_table

_CONTROLLERS = frozenset(("cpu", "memory", "pids"))
_LEAF = "owner"
_PERIOD = 100_000  # microseconds


def own_group() -> Path | None:
    """This process's v2 group, if it may make groups there and move its children into them."""
    lines = Path("/proc/self/cgroup").read_text().splitlines()
    for inner in (Path(line[3:]) for line in lines if line.startswith("0::")):
        for mount in mount_table().values():
            if mount.filesystem == "cgroup2" and inner.is_relative_to(mount.root):
                group = Path(mount.path, inner.relative_to(mount.root))
                if os.access(group, os.W_OK) and os.access(group / "cgroup.procs", os.W_OK):
                    return group
    return None


class Budget(NamedTuple):
    memory: int  # bytes
    cpu: float  # cores
    tasks: int


class Cgroups:
    """Makes groups under `root`. Without a root, sandboxes get no group of their own."""

    def __init__(self, root: Path | None, controllers: frozenset[str] = frozenset()) -> None:
        self.root = root
        self.controllers = controllers
        self._serials = itertools.count(1)

    @property
    def enforces_limits(self) -> bool:
        return {"memory", "pids"} <= self.controllers

    @property
    def limits_cpu(self) -> bool:
        return "cpu" in self.controllers

    @contextlib.asynccontextmanager
    async def group(self, label: str, budget: Budget) -> AsyncIterator[Path | None]:
        """A new group, limited as far as the controllers allow, and removed on exit."""
        if self.root is None:
            yield None
            return
        group = self.root / f"{label}-{next(self._serials)}"
        group.mkdir()
        try:
            self._limit(group, budget)
            yield group
        finally:
            await remove(group)

    def _limit(self, group: Path, budget: Budget) -> None:
        settings: dict[str, object] = {
            "memory.max": int(budget.memory),
            "memory.oom.group": 1,
            "cpu.max": f"{round(budget.cpu * _PERIOD)} {_PERIOD}",
            "pids.max": budget.tasks,
        }
        if (group / "memory.swap.max").exists():  # not in a kernel without swap
            settings["memory.swap.max"] = 0
        for file, value in settings.items():
            if file.partition(".")[0] in self.controllers:
                (group / file).write_text(str(value))


def counter(group: Path | None, file: str, key: str) -> int:
    """One count from a file such as memory.events, or 0 if the group has no such file."""
    with contextlib.suppress(OSError):
        words = (group / file).read_text().split() if group else []
        return int(dict(zip(words[::2], words[1::2], strict=True)).get(key, 0))
    return 0


@contextlib.asynccontextmanager
async def open_cgroups(name: str) -> AsyncIterator[Cgroups]:
    """Own the subtree `name`, clearing what a killed predecessor left in it.

    The caller must be the only living user of that name.
    """
    root = None
    parent = own_group()
    if parent:
        await remove(parent / name)
        with contextlib.suppress(OSError):  # for instance, cgroup.max.descendants is spent
            (parent / name).mkdir(exist_ok=True)
            root = parent / name
    if root is None:
        yield Cgroups(None)
        return
    try:
        with contextlib.ExitStack() as undo:
            yield Cgroups(root, _take_controllers(root, undo))
    finally:
        if own_group() != root / _LEAF:  # else the kill would reach this process
            await remove(root)


def _take_controllers(root: Path, undo: contextlib.ExitStack) -> frozenset[str]:
    """Only a group that holds no process can pass controllers on, so this one moves to a leaf."""

    def write(file: Path, text: str) -> None:
        with contextlib.suppress(OSError):
            file.write_text(text)

    started_in = root.parent
    offered = _CONTROLLERS.intersection((started_in / "cgroup.controllers").read_text().split())
    if not offered or (started_in / "cgroup.procs").read_text().split() != [str(os.getpid())]:
        return frozenset()
    try:
        (root / _LEAF).mkdir()
        (root / _LEAF / "cgroup.procs").write_text("0")
        undo.callback(write, started_in / "cgroup.procs", "0")
        for switches in (group / "cgroup.subtree_control" for group in (started_in, root)):
            switches.write_text(" ".join(f"+{each}" for each in offered))
            undo.callback(write, switches, " ".join(f"-{each}" for each in offered))
    except OSError:
        undo.close()
        return frozenset()
    return offered


async def remove(group: Path) -> None:
    """Kill everything in and beneath a group, and remove it, even when cancelled."""
    with contextlib.suppress(OSError):  # the group may be gone, and cgroup.kill needs Linux 5.14
        (group / "cgroup.kill").write_text("1")
    with trio.move_on_after(2, shield=True):
        while not _pruned(group):
            await trio.sleep(0.002)


def _pruned(group: Path) -> bool:
    try:
        for folder, _, _ in os.walk(group, topdown=False):
            os.rmdir(folder)
    except OSError:  # busy until its last process has gone
        return False
    return True
