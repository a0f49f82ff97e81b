"""What a unit may do under its grants, once everything that is protected has been taken away."""

import os
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path

from mcpd.base.symlinks import containing, real
from mcpd.confine import known
from mcpd.confine.grants import FileGrant
from mcpd.confine.system import SystemPaths


@dataclass(frozen=True)
class FileRights:
    """All paths are real ones. A hidden or protected path need not exist yet."""

    read: frozenset[Path]
    write: frozenset[Path]
    named: frozenset[Path]  # the grants that the unit spells out
    hidden: frozenset[Path]
    protected: frozenset[Path]  # read-only under a write grant
    home_links: dict[Path, str]  # the links in the home folder, if that is granted
    is_home_granted: bool

    @property
    def granted(self) -> frozenset[Path]:
        return self.read | self.write


def rights_of(
    granted: Iterable[FileGrant],
    system: SystemPaths,
    own_code: Collection[Path],
    others_code: Collection[Path],
) -> FileRights:
    # Where a path is granted for both reading and writing, writing wins.
    grants = {grant.path: grant for grant in sorted(granted, key=lambda grant: grant.writable)}
    named = frozenset(path for path, grant in grants.items() if grant.named)
    hidden = {*system.sealed, real(system.paths.config), *(system.key_stores.keys() - named)}

    over_home = containing(system.user, sorted(grants, reverse=True))
    home_links = {}
    if over_home:
        for entry in system.user.glob("[!.]*"):
            if entry.is_symlink():
                home_links[entry] = os.readlink(entry)
            elif entry not in hidden:
                grants.setdefault(entry, grants[over_home]._replace(path=entry, named=False))
        grants.pop(system.user, None)

    never_writable = [*system.installation, *system.configuration, *others_code]
    protected = {*never_writable, *own_code, *system.executed}

    def is_writable(grant: FileGrant) -> bool:
        if not grant.writable or containing(grant.path, never_writable):
            return False
        return grant.named or not (grant.path in protected or is_executed(grant.path, system))

    write = frozenset(path for path, grant in grants.items() if is_writable(grant))
    return FileRights(
        read=frozenset(grants.keys() - write),
        write=write,
        named=named & grants.keys(),
        hidden=frozenset(hidden),
        protected=frozenset(protected),
        home_links=home_links,
        is_home_granted=bool(over_home),
    )


def is_executed(path: Path, system: SystemPaths) -> bool:
    """Whether a path lies in something that programs outside the sandbox run."""
    if containing(path, system.executed):
        return True
    return not known.EXECUTED.isdisjoint(_inside_checkout(path))


def _inside_checkout(path: Path) -> tuple[str, ...]:
    """Clients keep ordinary checkouts in their own folders, as in .claude/worktrees/NAME."""
    if ".git" not in path.parts:
        for folder in (path, *path.parents):
            if folder.parent.name == "worktrees" and (folder / ".git").exists():
                return path.relative_to(folder).parts
    return path.parts
