"""Decides which paths of a sandbox are readable, writable or hidden. The deepest entry wins."""

import enum
from collections.abc import Iterable, Mapping
from pathlib import Path


class Access(enum.Enum):
    HIDDEN = "hidden"
    READ = "read"
    WRITE = "write"


Layout = Mapping[Path, Access]


def access_at(layout: Layout, path: Path) -> Access:
    return next((layout[p] for p in (path, *path.parents) if p in layout), Access.HIDDEN)


def lay_out(
    *,
    read: Iterable[Path],
    write: Iterable[Path],
    hide: Iterable[Path],
    guard: Iterable[Path],
) -> dict[Path, Access]:
    """All paths are real and exist. `hide` and `guard` only ever take access away."""
    layout = dict.fromkeys(read, Access.READ) | dict.fromkeys(write, Access.WRITE)
    for path in sorted(hide):
        if access_at(layout, path) is not Access.HIDDEN:
            layout[path] = Access.HIDDEN
    for path in sorted(guard):
        if access_at(layout, path) is Access.WRITE:
            layout[path] = Access.READ
    needed = {p: access for p, access in layout.items() if access != access_at(layout, p.parent)}
    # A mount point cannot be renamed, but the folder above it can, which frees the path for an
    # impostor. So every writable folder on the way to a restriction becomes a mount point too.
    pinned = {
        folder: Access.WRITE
        for path in needed
        for folder in path.parents
        if access_at(needed, folder) is Access.WRITE
    }
    return needed | pinned
