"""These functions follow symbolic links, and record the links that they pass."""

import errno
import os
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

_MAX_LINKS = 40  # The kernel has the same limit.


class Resolved(NamedTuple):
    """`real` is where a path leads. `links` has each link on the way, with its text."""

    real: Path
    links: dict[Path, str]


def follow(path: Path) -> Resolved:
    """Resolve an absolute path, which need not exist. Raises OSError on a loop."""
    real = "/"  # This is text, because Path objects are slow to make.
    links = {}
    followed = 0
    remaining = list(reversed(path.parts))
    while remaining:
        part = remaining.pop()
        step = os.path.dirname(real) if part == ".." else os.path.join(real, part)
        if not os.path.islink(step):
            real = step
            continue
        followed += 1
        if followed > _MAX_LINKS:
            raise OSError(errno.ELOOP, os.strerror(errno.ELOOP), str(path))
        text = os.readlink(step)
        links[Path(step)] = text
        remaining += reversed(Path(text).parts)
    return Resolved(Path(real), links)


def real(path: str | Path) -> Path:
    return Path(os.path.realpath(path))


def real_below(folder: Path, name: str) -> Path:
    """Return `real(folder / name)` in fewer lookups. `folder` is real, and `name` has no ".."."""
    step = str(folder)
    for part in name.split("/"):
        step = f"{step}/{part}"
        if os.path.islink(step):
            return real(folder / name)
    return folder / name


def containing(path: Path, folders: Iterable[Path]) -> Path | None:
    """Return the first of `folders` that is `path` or lies above it."""
    parts = path.parts
    return next((f for f in folders if parts[: len(f.parts)] == f.parts), None)
