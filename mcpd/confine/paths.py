"""Following symlinks while keeping note of them."""

import errno
import os
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

_MAX_LINKS = 40  # the kernel's own limit


class Trail(NamedTuple):
    """Where a path really leads, and the links on the way, each with its text."""

    real: Path
    links: dict[Path, str]


def follow(path: Path) -> Trail:
    """Like realpath, for an absolute path that need not exist. Raises OSError on a loop."""
    real, links, hops = Path("/"), {}, 0
    ahead = list(reversed(path.parts))
    while ahead:
        part = ahead.pop()
        step = real.parent if part == ".." else real / part
        if not os.path.islink(step):
            real = step
            continue
        if (hops := hops + 1) > _MAX_LINKS:
            raise OSError(errno.ELOOP, os.strerror(errno.ELOOP), str(path))
        links[step] = os.readlink(step)
        ahead += reversed(Path(links[step]).parts)
    return Trail(real, links)


def real(path: str | Path) -> Path:
    return Path(os.path.realpath(path))


def holder(path: Path, folders: Iterable[Path]) -> Path | None:
    """The first of `folders` that is `path` or lies above it."""
    parts = path.parts
    return next((f for f in folders if parts[: len(f.parts)] == f.parts), None)
