"""Searches write grants for what a program outside the sandbox would execute."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from mcpd.base.symlinks import containing, real
from mcpd.confine import known
from mcpd.confine.system import SystemPaths

MAX_FOLDERS = 200_000


class TooLarge(Exception):
    """The search was given up, so the grant cannot be made safe."""


def is_within_executed(path: Path, system: SystemPaths) -> bool:
    """Hosts keep ordinary checkouts in their own folders, as in .claude/worktrees/NAME."""
    parts = path.parts
    checkout = max((n + 2 for n, part in enumerate(parts[:-1]) if part == "worktrees"), default=0)
    is_checkout = checkout and ".git" not in parts and (Path(*parts[:checkout]) / ".git").exists()
    inner = parts[checkout:] if is_checkout else parts
    return bool(containing(path, system.executed)) or not known.EXECUTED.isdisjoint(inner)


def _git_folders(pointer: Path) -> Iterator[Path]:
    """The repository that a .git file names, and the one that it shares its hooks with."""
    with contextlib.suppress(OSError, ValueError):
        _, named = _first_line(pointer).split("gitdir: ", 1)
        folder = real(pointer.parent / named)
        yield folder
        yield real(folder / _first_line(folder / "commondir"))


def _first_line(file: Path) -> str:
    with open(os.open(file, os.O_RDONLY | os.O_NONBLOCK), "rb") as stream:  # it may be a FIFO
        return os.fsdecode(stream.readline(4096).rstrip(b"\r\n"))


def executed_under(root: Path, skip: frozenset[Path]) -> Iterator[Path]:
    """Real paths to keep read-only. One that a link leads to may lie outside `root`."""
    skipped = set(map(str, skip))
    ahead = [str(root)] if root.is_dir() else []
    searched = 0
    while ahead:
        if (searched := searched + 1) > MAX_FOLDERS:
            raise TooLarge
        folder = ahead.pop()
        try:
            with os.scandir(folder) as listing:
                entries = list(listing)
        except PermissionError:
            # A server can close a folder to hide it from this search, and open it afterwards.
            yield Path(folder)
            continue
        except (FileNotFoundError, NotADirectoryError):
            continue
        if not os.access(folder, os.X_OK):
            yield Path(folder)
            continue
        for entry in entries:
            if entry.name in known.EXECUTED:
                yield real(entry.path)
                if entry.name == ".git" and entry.is_file():
                    yield from _git_folders(Path(entry.path))
            elif (
                entry.is_dir(follow_symlinks=False)
                and entry.name not in known.DEPENDENCY_FOLDERS
                and entry.path not in skipped
            ):
                ahead.append(entry.path)
