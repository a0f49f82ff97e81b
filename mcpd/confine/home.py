"""Puts the private home at the real home's path, with grants and code mounted inside it.

bubblewrap would make the mount points itself, and follow any link that the server had left
there. So they are planned here, and made beforehand. A mount point is marked, so that the broker
does not take it for the server's own data.
"""

import contextlib
import enum
import stat
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from mcpd.base.symlinks import containing, real
from mcpd.confine import known
from mcpd_sandbox.broker.rules import is_marked
from mcpd_sandbox.mounts import Bind, Blank, Link, Mount


class EntryKind(enum.Enum):
    FOLDER = "folder"  # one that the server may fill, such as ~/.config
    FOLDER_MOUNT = "folder mount"
    FILE_MOUNT = "file mount"
    LINK = "link"


class HomeEntry(NamedTuple):
    """Something that must be in the private home before the sandbox is built."""

    path: Path  # relative to the home
    kind: EntryKind
    target: str = ""  # of a link


def can_hold_private_home(user: Path) -> bool:
    """Service accounts have homes such as / or /usr/sbin, which cannot be covered."""
    is_shared = containing(Path("/tmp"), [user]) or containing(Path("/etc"), [user])
    return not (is_shared or containing(user, [*known.SYSTEM, *known.RESERVED]))


def place_mounts(
    mounts: Sequence[Mount], user: Path, private: Path
) -> tuple[list[Mount], list[HomeEntry]]:
    """The mounts for bubblewrap, and what they need in the folder `private`."""
    placed: list[Mount] = [Bind(user, private, writable=True)]
    entries: dict[Path, HomeEntry] = {}
    covers = {mount.path for mount in mounts if not isinstance(mount, Link)}
    for mount in _around_own_folders(mounts, user, private):
        if mount.path == user:
            continue
        below_home = [folder for folder in mount.path.parents if user in folder.parents]
        if user not in mount.path.parents or not covers.isdisjoint(below_home):
            placed.append(mount)
            continue
        # The way to the mount stays the server's own as far as it must. The rest is read-only.
        top = mount.path
        for folder in reversed(below_home):
            relative = folder.relative_to(user)
            if not _stays_private(relative, private):
                top = folder
                break
            entries[relative] = HomeEntry(relative, EntryKind.FOLDER)
        relative = top.relative_to(user)
        if top != mount.path and relative not in entries:
            placed.append(Blank(top))
        entries[relative] = _entry_for(mount if top == mount.path else Blank(top), relative)
        if entries[relative].kind is not EntryKind.LINK:
            placed.append(mount)
    return placed, sorted(entries.values(), key=lambda entry: entry.path)


def is_servers_own(path: Path, user: Path, private: Path) -> bool:
    """Whether the path lies in something of the private home that a grant would cover up."""
    if user not in path.parents:
        return False
    relative = path.relative_to(user)
    for entry in (*reversed(relative.parents[:-1]), relative):
        if str(entry) not in known.SHARED_AT_HOME:
            return _stays_private(entry, private)
    return False


def _entry_for(mount: Mount, relative: Path) -> HomeEntry:
    if isinstance(mount, Link):
        return HomeEntry(relative, EntryKind.LINK, mount.to)
    if isinstance(mount, Bind) and not mount.source.is_dir():
        return HomeEntry(relative, EntryKind.FILE_MOUNT)
    return HomeEntry(relative, EntryKind.FOLDER_MOUNT)


def _around_own_folders(mounts: Sequence[Mount], user: Path, private: Path) -> Iterable[Mount]:
    """If ~/.config is a link, the server keeps its own, with a link for each grant behind it."""
    for mount in mounts:
        is_at_home = isinstance(mount, Link) and user in mount.path.parents
        if not is_at_home or not _stays_private(mount.path.relative_to(user), private):
            yield mount
            continue
        target = real(mount.path)
        behind = [each.path for each in mounts if target in each.path.parents]
        for path in behind:
            if not any(other in path.parents for other in behind):
                yield Link(mount.path / path.relative_to(target), str(path))
        if not behind:
            yield mount


def _stays_private(relative: Path, private: Path) -> bool:
    """Whether this folder of the home is one in which the server keeps things."""
    if str(relative) in known.SHARED_AT_HOME or containing(relative, map(Path, known.CACHES)):
        return True
    with contextlib.suppress(OSError):
        mode = (private / relative).lstat().st_mode
        return stat.S_ISDIR(mode) and not is_marked(mode)
    return False
