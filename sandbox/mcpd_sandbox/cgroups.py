"""A v2 cgroup for each sandbox, all beneath the group that this process was started in."""

import contextlib
import itertools
import os
from collections.abc import AsyncIterator
from pathlib import Path

import trio

from mcpd_sandbox.mountinfo import mount_table


def own_group() -> Path | None:
    """This process's v2 group, if it may make groups there and move its children into them."""
    lines = Path("/proc/self/cgroup").read_text().splitlines()
    for inner in (Path(line[3:]) for line in lines if line.startswith("0::")):
        for mount in mount_table().values():
            if mount.filesystem == "cgroup2" and inner.is_relative_to(mount.root):
                group = mount.path / inner.relative_to(mount.root)
                if os.access(group, os.W_OK) and os.access(group / "cgroup.procs", os.W_OK):
                    return group
    return None


class Cgroups:
    """Makes groups under `root`. Without a root, sandboxes get no group of their own."""

    def __init__(self, root: Path | None) -> None:
        self.root = root
        self._serials = itertools.count(1)

    @contextlib.asynccontextmanager
    async def group(self, label: str) -> AsyncIterator[Path | None]:
        """A new group, which is emptied and removed on exit."""
        if self.root is None:
            yield None
            return
        group = self.root / f"{label}-{next(self._serials)}"
        group.mkdir()
        try:
            yield group
        finally:
            await remove(group)


@contextlib.asynccontextmanager
async def open_cgroups(name: str) -> AsyncIterator[Cgroups]:
    """Own the subtree `name`, clearing what a killed predecessor left in it.

    The caller must be the only living user of that name.
    """
    root = None
    if parent := own_group():
        await remove(parent / name)
        with contextlib.suppress(OSError):  # for instance, cgroup.max.descendants is spent
            (parent / name).mkdir(exist_ok=True)
            root = parent / name
    try:
        yield Cgroups(root)
    finally:
        if root:
            await remove(root)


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
