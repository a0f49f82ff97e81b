"""Decides which paths of a sandbox are readable, writable or hidden. The deepest entry wins."""

import enum
from collections.abc import Iterable, Mapping
from pathlib import Path


class FileAccess(enum.Enum):
    HIDDEN = "hidden"
    READ = "read"
    WRITE = "write"


Layout = Mapping[Path, FileAccess]


def access_at(layout: Layout, path: Path) -> FileAccess:
    return next((layout[p] for p in (path, *path.parents) if p in layout), FileAccess.HIDDEN)


def lay_out(
    *,
    read: Iterable[Path],
    write: Iterable[Path],
    hide: Iterable[Path],
    guard: Iterable[Path],
) -> dict[Path, FileAccess]:
    """All paths are real and exist. `hide` and `guard` only ever take access away."""
    layout = dict.fromkeys(read, FileAccess.READ) | dict.fromkeys(write, FileAccess.WRITE)
    for path in sorted(hide):
        if access_at(layout, path) is not FileAccess.HIDDEN:
            layout[path] = FileAccess.HIDDEN
    for path in sorted(guard):
        if access_at(layout, path) is FileAccess.WRITE:
            layout[path] = FileAccess.READ
    needed = {p: access for p, access in layout.items() if access != access_at(layout, p.parent)}
    # A mount point cannot be renamed, but the folder above it can, which frees the path for an
    # impostor. So every writable folder on the way to a restriction becomes a mount point too.
    pinned = {
        folder: FileAccess.WRITE
        for path in needed
        for folder in path.parents
        if access_at(needed, folder) is FileAccess.WRITE
    }
    return needed | pinned
