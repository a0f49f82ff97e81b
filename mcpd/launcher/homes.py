"""The private, writable home folder of each sandbox."""

import contextlib
import hashlib
import os
import tempfile
from collections.abc import AsyncIterator
from pathlib import Path

import trio

from mcpd.base.files import private_folder, remove_tree
from mcpd.base.paths import Paths
from mcpd.config.unit import Unit
from mcpd.launcher import install_cache


def workspace_label(workspace: Path | None) -> str:
    """Name what a unit stores for one workspace. Existing homes depend on this format."""
    if workspace is None:
        return "unit"
    return "workspace-" + hashlib.sha256(os.fsencode(workspace)).hexdigest()[:20]


@contextlib.asynccontextmanager
async def open_home(
    paths: Paths, name: str, unit: Unit, workspace: Path | None
) -> AsyncIterator[Path]:
    """Give the home for one launch. With home = "instance", it is deleted after the block."""
    if unit.home != "instance":
        label = workspace_label(None if unit.home == "unit" else workspace)
        folder = private_folder(paths.unit_homes(name) / label).resolve()
        install_cache.link_into(folder, unit, paths)
        yield folder
        return
    parent = private_folder(paths.instance_homes).resolve()
    folder = Path(tempfile.mkdtemp(prefix=f"{os.getpid()}-", dir=parent))
    async with removed_afterwards(folder):
        install_cache.link_into(folder, unit, paths)
        yield folder


@contextlib.asynccontextmanager
async def removed_afterwards(folder: Path) -> AsyncIterator[None]:
    try:
        yield
    finally:
        # If this fails, the next daemon tries again.
        with trio.CancelScope(shield=True), contextlib.suppress(OSError):
            await trio.to_thread.run_sync(remove_tree, folder)


def clear_throwaways(paths: Paths) -> None:
    """Remove the instance homes of processes that have ended. `mcpd shell` may still use one."""
    for home in paths.instance_homes.glob("*"):
        remove_if_abandoned(home)


def remove_if_abandoned(folder: Path, prefix: str = "") -> None:
    """The folder's name has the pid of its owner after `prefix`."""
    owner_pid = folder.name.removeprefix(prefix).partition("-")[0]
    if not Path("/proc", owner_pid).exists():
        with contextlib.suppress(OSError):
            remove_tree(folder)
