"""Keeps what install scripts put in ~/.cache, such as a browser, and shows it to the server.

It becomes a part of the release, which is read-only. The server's ~/.cache gets a folder for each
program, with a link to each thing in it. So the server can add its own files beside them.
"""

import contextlib
import itertools
import os
from collections.abc import Iterator
from pathlib import Path

from mcpd.base.paths import Paths
from mcpd.config.unit import Unit
from mcpd.confine.home import EntryKind, HomeEntry
from mcpd.confine.runtime import invocation_of
from mcpd.launcher.mount_points import make_mount_points
from mcpd.packages.contents import entries_of
from mcpd.packages.store import MOUNT, PackageStore

_CACHE = Path(".cache")
_KEPT = "home-cache"
_MAX_LINKS = 256


def keep(home: Path, release: Path) -> None:
    """Move the cache from an install's home to its release. No script may be running."""
    if entries_of(home / _CACHE):
        (home / _CACHE).rename(release / _KEPT)


def link_into(home: Path, unit: Unit, paths: Paths) -> None:
    """Add the links that a private home lacks. What the server has put there stays."""
    invocation = invocation_of(unit.command)
    if invocation is None:
        return
    store = PackageStore(paths, invocation.package)
    lock = store.locked()
    if lock is None:
        return
    for entry in itertools.islice(_entries(store.path(lock.current) / _KEPT), _MAX_LINKS):
        if not os.path.lexists(home / entry.path):
            # A grant's mount point, or a link of the server's, may be in the way.
            with contextlib.suppress(OSError):
                make_mount_points(home, [entry])


def _entries(kept: Path) -> Iterator[HomeEntry]:
    def link_to(path: Path) -> HomeEntry:
        relative = path.relative_to(kept)
        return HomeEntry(_CACHE / relative, EntryKind.LINK, str(MOUNT / _KEPT / relative))

    programs = entries_of(kept)
    if programs:
        yield HomeEntry(_CACHE, EntryKind.FOLDER)
    for program in programs:
        if program.is_symlink() or not program.is_dir():
            yield link_to(program)
        else:
            yield HomeEntry(_CACHE / program.name, EntryKind.FOLDER)
            yield from map(link_to, entries_of(program))
