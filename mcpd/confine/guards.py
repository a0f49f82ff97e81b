"""Searches write grants for what a program outside the sandbox would execute."""

import os
from collections.abc import Iterator
from pathlib import Path

from mcpd.confine import known
from mcpd.confine.paths import real

MAX_FOLDERS = 200_000


class TooLarge(Exception):
    """The search was given up, so the grant cannot be made safe."""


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
            elif (
                entry.is_dir(follow_symlinks=False)
                and entry.name not in known.DEPENDENCY_FOLDERS
                and entry.path not in skipped
            ):
                ahead.append(entry.path)
