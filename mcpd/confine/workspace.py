"""Which folder is a client's project."""

import os
from pathlib import Path

from mcpd.base.symlinks import Resolved, containing, follow, real
from mcpd.confine import known
from mcpd.confine.writers import Writers

_MAX_WAYS = 256
HOW_TO_GIVE = "start the client in a project folder, or pass `--workspace DIR` to `mcpd connect`"


def named(folder: str, user: Path) -> Path:
    """A workspace that the user chose. Raises ValueError, saying why it cannot be one."""
    path = real(folder)
    if not (os.path.isabs(folder) and os.path.isdir(path)):
        raise ValueError(f"the workspace {folder} is not a folder")
    if containing(user, [path]):
        raise ValueError(f"the workspace {folder} is the home folder or above it; name a project")
    return path


def chosen(folder: str, writers: Writers) -> Path:
    """A workspace that a client's settings name. They outlast a server's changes to the disk.

    Raises ValueError.
    """
    path = named(folder, writers.user)
    planted = writers.planted_link(follow(Path(folder)))
    if planted:
        raise ValueError(f"the workspace {folder} cannot be used: {planted}; name the real path")
    return path


def offered(folder: str | Path | None, writers: Writers) -> Path | None:
    """Like `guessed`, for a path that a client has remembered. A server may have redirected it."""
    path = guessed(folder, writers.user)
    if path is None or writers.planted_link(follow(Path(str(folder)))):
        return None
    return path


def guessed(folder: str | Path | None, user: Path) -> Path | None:
    """A folder that only a client suggests. Clients are often started in no project at all."""
    try:
        path = named(str(folder), user)
    except ValueError:
        return None
    shared = (Path("/tmp"), Path("/var/tmp"), *(user / n for n in (".config", ".local", ".cache")))
    system = (*known.SYSTEM, *known.RESERVED, Path("/etc"))
    return (
        None
        if path in shared or (containing(path, system) and not containing(path, [user]))
        else path
    )


class WorkspaceLinks:
    """The links by which clients reach their projects. A model spells its paths the same way."""

    def __init__(self) -> None:
        self._ways: dict[str, Resolved] = {}

    def note(self, folder: str | Path | None, writers: Writers) -> None:
        if offered(folder, writers) is None:
            return
        way = follow(Path(str(folder)))
        if way.links:
            self._ways[str(folder)] = way
        if len(self._ways) > _MAX_WAYS:
            del self._ways[next(iter(self._ways))]

    def all(self) -> tuple[Resolved, ...]:
        return tuple(self._ways.values())
