"""The programs on the user's PATH that lie outside the system's folders.

Their folders are on every server's PATH, although the sandbox lacks them. So a search for such a
program reaches the file broker, and the user can be asked. They come after the system's folders,
so that nobody is asked about a program that the system has too.
"""

import contextlib
import os
from pathlib import Path

from mcpd.base.symlinks import containing, follow, real
from mcpd.confine import known, unconfined
from mcpd.confine.runtime import Runtime, is_prefix
from mcpd.confine.system import ConfinementError, SystemPaths


def path_folders(system: SystemPaths) -> list[Path]:
    """The real paths of the folders to add to a server's PATH."""
    folders = map(real, filter(os.path.isdir, unconfined.search_path(system).split(":")))
    return [folder for folder in folders if not containing(folder, system.sealed)]


def program_at(path: Path, system: SystemPaths) -> Path | None:
    """The program on the user's PATH that is `path`, or that is a link which leads there."""
    if not (path.is_file() and os.access(path, os.X_OK)):
        return None
    for folder in path_folders(system):
        with contextlib.suppress(OSError):
            way = follow(folder / path.name)
            if path == way.real or path in way.links:
                return folder / path.name
    return None


def folders_for(program: Path, system: SystemPaths) -> list[Path]:
    """The folders that a sandbox must read in order to run the program, with its own first."""
    try:
        code = Runtime([str(program)], system, resolves_shims=False).code
    except ConfinementError:
        return []
    folders = [program.parent, *(each if each.is_dir() else each.parent for each in sorted(code))]
    whole = dict.fromkeys(_runtime_of(folder, system.user) for folder in folders)
    return [folder for folder in whole if whole.keys().isdisjoint(folder.parents)]


def _runtime_of(folder: Path, user: Path) -> Path:
    is_own_parent = not (containing(user, [folder.parent]) or folder.parent == user / ".local")
    if folder.name in known.RUNTIME_PARTS and is_own_parent and is_prefix(folder.parent):
        return folder.parent
    return folder
