"""Walks a folder that a hostile program may be changing, to learn how much space it takes.

1. Every step is relative to a descriptor and follows no link, so the walk stays in the folder,
   and depth costs neither a long path nor the stack.
2. Only the upper levels keep a descriptor. Below them the walk returns by "..", and checks that
   it has arrived where it came from.
3. A folder that its owner may not read is made readable while the walk is in it.
"""

import contextlib
import os
import stat
from collections.abc import Generator, Iterator
from dataclasses import dataclass, field
from pathlib import Path

BLOCK = 4096  # An entry counts as at least this many bytes, since inodes run out too.
_OPEN_LEVELS = 32
_READABLE = stat.S_IRUSR | stat.S_IXUSR
_FOLDER = os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW


@dataclass
class _Level:
    descriptor: int | None
    status: os.stat_result
    subfolders: list[str] = field(default_factory=list)  # These are still to be visited.


def space_of(status: os.stat_result) -> int:
    return max(512 * status.st_blocks, BLOCK)


def entries(root: Path) -> Generator[os.stat_result, None, None]:
    """Yield the status of everything under `root`. A file with several names comes once."""
    levels: list[_Level] = []
    linked: set[int] = set()
    try:
        yield from _enter(str(root), levels, linked)
        while levels:
            if levels[-1].subfolders:
                yield from _enter(levels[-1].subfolders.pop(), levels, linked)
            else:
                _leave(levels)
    finally:
        while levels:
            _leave(levels)


def _enter(name: str, levels: list[_Level], linked: set[int]) -> Iterator[os.stat_result]:
    parent = levels[-1].descriptor if levels else None
    try:
        descriptor = os.open(name, _FOLDER, dir_fd=parent)
    except OSError:  # It has been removed or replaced.
        return
    level = _Level(descriptor, os.fstat(descriptor))
    if parent is not None and len(levels) > _OPEN_LEVELS:
        os.close(parent)
        levels[-1].descriptor = None
    levels.append(level)

    path = f"/proc/self/fd/{descriptor}"
    with contextlib.suppress(OSError):
        if level.status.st_mode & _READABLE != _READABLE:
            os.chmod(path, level.status.st_mode | _READABLE)
        with os.scandir(path) as listing:
            for entry in listing:
                try:
                    status = entry.stat(follow_symlinks=False)
                except OSError:
                    continue
                if stat.S_ISDIR(status.st_mode):
                    level.subfolders.append(entry.name)
                elif status.st_ino in linked:
                    continue
                elif status.st_nlink > 1:
                    linked.add(status.st_ino)
                yield status


def _leave(levels: list[_Level]) -> None:
    level = levels.pop()
    assert level.descriptor is not None
    if levels and levels[-1].descriptor is None:
        levels[-1].descriptor = _open_parent(level.descriptor, levels[-1].status)
    mode = level.status.st_mode
    with contextlib.suppress(OSError):
        if mode & _READABLE != _READABLE and os.fstat(level.descriptor).st_mode == mode | _READABLE:
            os.chmod(f"/proc/self/fd/{level.descriptor}", mode)
    os.close(level.descriptor)
    while levels and levels[-1].descriptor is None:  # The way back to these is lost.
        levels.pop()


def _open_parent(descriptor: int, expected: os.stat_result) -> int | None:
    with contextlib.suppress(OSError):
        parent = os.open("..", _FOLDER, dir_fd=descriptor)
        if os.path.samestat(os.fstat(parent), expected):
            return parent
        os.close(parent)
    return None
