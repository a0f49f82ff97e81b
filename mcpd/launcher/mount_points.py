"""Makes the mount points in a private home, without following what the server has left there."""

import contextlib
import os
import stat
from collections.abc import Iterable
from pathlib import Path

from mcpd.confine.home import EntryKind, HomeEntry
from mcpd_sandbox.broker import kernel
from mcpd_sandbox.broker.rules import MOUNT_POINT

# Nothing may be written to a mount point, which is also in sight under /mcpd/home.
_FOLDER_MODE = MOUNT_POINT | 0o500
_FILE_MODE = MOUNT_POINT | 0o400


def make_mount_points(home: Path, entries: Iterable[HomeEntry]) -> None:
    """Each entry's folder must come before it. Raises OSError."""
    for entry in entries:
        folder = kernel.find(kernel.AT_FDCWD, f"{home / entry.path.parent}/.")
        try:
            # Another instance of the unit may be starting too.
            with contextlib.suppress(FileExistsError):
                _make(entry, folder)
        finally:
            os.close(folder)


def _make(entry: HomeEntry, folder: int) -> None:
    name = entry.path.name
    with contextlib.suppress(FileNotFoundError):
        if _fits(entry, folder):
            return
        _move_aside(name, folder)
    match entry.kind:
        case EntryKind.FOLDER:
            os.mkdir(name, 0o700, dir_fd=folder)
        case EntryKind.FOLDER_MOUNT:
            os.mkdir(name, _FOLDER_MODE, dir_fd=folder)
        case EntryKind.FILE_MOUNT:
            os.mknod(name, stat.S_IFREG | _FILE_MODE, dir_fd=folder)
        case EntryKind.LINK:
            os.symlink(entry.target, name, dir_fd=folder)


def _fits(entry: HomeEntry, folder: int) -> bool:
    name = entry.path.name
    mode = os.lstat(name, dir_fd=folder).st_mode
    match entry.kind:
        case EntryKind.FOLDER | EntryKind.FOLDER_MOUNT:
            return stat.S_ISDIR(mode)
        case EntryKind.FILE_MOUNT:
            return stat.S_ISREG(mode)
        case EntryKind.LINK:
            return stat.S_ISLNK(mode) and os.readlink(name, dir_fd=folder) == entry.target


def _move_aside(name: str, folder: int) -> None:
    """It may be the server's data, so it is kept."""
    aside = f"{name[:200]}.moved-{os.urandom(4).hex()}"
    os.rename(name, aside, src_dir_fd=folder, dst_dir_fd=folder)
