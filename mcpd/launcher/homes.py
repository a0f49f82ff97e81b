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


def workspace_label(workspace: Path | None) -> str:
    """A file name for what a unit keeps per workspace. Stored homes depend on this format."""
    if workspace is None:
        return "unit"
    return "workspace-" + hashlib.sha256(os.fsencode(workspace)).hexdigest()[:20]


@contextlib.asynccontextmanager
async def open_home(
    paths: Paths, name: str, unit: Unit, workspace: Path | None
) -> AsyncIterator[Path]:
    if unit.home != "instance":
        label = workspace_label(None if unit.home == "unit" else workspace)
        yield private_folder(paths.unit_homes(name) / label).resolve()
        return
    parent = private_folder(paths.instance_homes).resolve()
    folder = Path(tempfile.mkdtemp(prefix=f"{os.getpid()}-", dir=parent))
    try:
        yield folder
    finally:
        with trio.CancelScope(shield=True), contextlib.suppress(OSError):  # the next daemon tries
            await trio.to_thread.run_sync(remove_tree, folder)


def clear_throwaways(paths: Paths) -> None:
    """Remove the homes that a killed process left. A running `mcpd shell` may have one too."""
    for home in paths.instance_homes.glob("*"):
        if not Path("/proc", home.name.partition("-")[0]).exists():
            with contextlib.suppress(OSError):
                remove_tree(home)
