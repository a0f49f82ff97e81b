"""Following symlinks while keeping note of them."""

import errno
import os
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

_MAX_LINKS = 40  # the kernel's own limit


class Resolved(NamedTuple):
    """Where a path really leads, and the links on the way, each with its text."""

    real: Path
    links: dict[Path, str]


def follow(path: Path) -> Resolved:
    """Like realpath, for an absolute path that need not exist. Raises OSError on a loop."""
    real, links, hops = "/", {}, 0  # as text, since Paths are slow to make
    ahead = list(reversed(path.parts))
    while ahead:
        part = ahead.pop()
        step = os.path.dirname(real) if part == ".." else os.path.join(real, part)
        if not os.path.islink(step):
            real = step
            continue
        if (hops := hops + 1) > _MAX_LINKS:
            raise OSError(errno.ELOOP, os.strerror(errno.ELOOP), str(path))
        links[Path(step)] = text = os.readlink(step)
        ahead += reversed(Path(text).parts)
    return Resolved(Path(real), links)


def real(path: str | Path) -> Path:
    return Path(os.path.realpath(path))


def real_below(folder: Path, name: str) -> Path:
    """`real(folder / name)` for a real folder and a name without "..", in far fewer lookups."""
    step = str(folder)
    for part in name.split("/"):
        if os.path.islink(step := f"{step}/{part}"):
            return real(folder / name)
    return folder / name


def containing(path: Path, folders: Iterable[Path]) -> Path | None:
    """The first of `folders` that is `path` or lies above it."""
    parts = path.parts
    return next((f for f in folders if parts[: len(f.parts)] == f.parts), None)
