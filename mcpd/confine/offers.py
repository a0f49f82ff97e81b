"""Decides what to offer the user when a server lacks a path. It only reads the disk.

1. An offer is for the natural unit: the project, a repository, a data folder or a login. A single
   file is offered only where its folder holds everything else too, or where the file holds keys.
2. Nothing is offered that a unit could not be granted, or that a planted link leads to.
3. The system's folders are never offered, and routine misses (probes.py) cause no offer.
"""

import contextlib
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from mcpd.base.symlinks import containing, follow, real
from mcpd.confine import grants, known, probes, user_tools
from mcpd.confine.exposure import risk_of
from mcpd.confine.grants import AskedGrant
from mcpd.confine.home import is_servers_own
from mcpd.confine.plan import SandboxPlan
from mcpd.confine.rights import is_executed
from mcpd.confine.system import ConfinementError, SystemPaths
from mcpd.policy.needs import Need

_READS = ("find", "read", "connect")
_TMP = Path("/tmp")
_SYSTEM = (*known.SYSTEM, *map(Path, ("/etc", "/boot", "/run", "/var", "/snap", "/nix")))
# Each holds the folders of many programs or people.
_SHARED = tuple(map(Path, ("/", "/tmp", "/home", "/opt", "/srv", "/mnt", "/media")))
_DATABASES = (".db", ".sqlite", ".sqlite3", ".duckdb")
_COMMON_WORDS = frozenset(("server", "tools", "local", "config"))


class Offer(NamedTuple):
    need: Need
    grant: AskedGrant


def is_write(operation: str) -> bool:
    return operation not in _READS


class Offers:
    """The offers for one sandbox of the unit `name`, as `plan` describes it now."""

    def __init__(self, name: str, plan: SandboxPlan, system: SystemPaths) -> None:
        self._name = name
        self._plan = plan
        self._system = system
        self._user = system.user
        self._shared = {*_SHARED, system.user, *system.user.parents}
        self._shared |= {system.user / each for each in (*known.SHARED_AT_HOME, ".cache")}

    def for_operation(self, operation: str, path: Path, *, is_in_call: bool) -> list[Offer]:
        """For something that the server tried. To run a program, it may need several folders."""
        writes = is_write(operation)
        program = None if writes else user_tools.program_at(path, self._system)
        if program:
            folders = user_tools.folders_for(program, self._system)
            lacking = [folder for folder in folders if not self._plan.shows(folder)]
            offers = [self._offer(folder, writes=False) for folder in lacking]
            return list(filter(None, offers)) if all(offers) else []
        if self.is_routine(operation, path, is_in_call=is_in_call):
            return []
        if writes and containing(path, [*self._plan.own_code, *self._plan.others_code]):
            return []
        unit = self._natural_unit(path, writes=writes)
        if unit is None:
            return []
        # A server makes sure that the folder for downloads exists, and then saves a file there.
        will_save = operation == "find" and path == self._user / "Downloads"
        offer = self._offer(unit, writes=writes or will_save or self._is_own_data(unit, path))
        return [offer] if offer else []

    def for_argument(self, path: Path, *, writes: bool) -> Offer | None:
        """For an absolute path that a client has put into a call."""
        if not os.path.lexists(path):
            # A new name without a suffix may become a folder, which a file's grant cannot hold.
            is_new_file = writes and path.suffix
            if not path.parent.is_dir() or (real(path.parent) in self._shared and not is_new_file):
                return None
        is_closed = known.is_key_file(path) and real(path) not in self._plan.rights.named
        if self._plan.shows(real(path)) and not is_closed:
            return None
        unit = self._natural_unit(path, writes=writes)
        return self._offer(unit, writes=writes) if unit else None

    def is_routine(self, operation: str, path: Path, *, is_in_call: bool) -> bool:
        """Whether a server does its job without this, so that the user need not hear of it."""
        if is_write(operation):
            # Where no grant covers a cache, the server writes to a copy of its own.
            is_cache = containing(path, [self._user / name for name in known.CACHES])
            return probes.is_routine_write(path) or bool(is_cache and not self._plan.shows(path))
        project = self._plan.project
        if project and containing(path, [project]):
            # A runtime may look for these at its start. In a call, the server wants the project.
            return probes.is_settings_probe(path) or (probes.is_marker(path) and not is_in_call)
        if project and path.parent in project.parents and path.parent != self._user:
            is_searching_upwards = not path.is_dir()
            if is_searching_upwards or path in project.parents:
                return True
        if path in self._shared or is_servers_own(path, self._user, self._plan.home):
            return True
        return probes.is_routine_lookup(operation, path, self._user)

    def _natural_unit(self, path: Path, *, writes: bool) -> Path | None:
        """It is spelled as `path` is, so that the links on the way come with it."""
        if known.is_key_file(path) and path.is_file() and not self._key_store_of(path):
            return path
        protected = [each for each in (path, *path.parents) if each.name in known.EXECUTED]
        if writes and protected and is_executed(path, self._system):
            return protected[0] if protected[0].exists() else None  # A wider grant leaves it out.
        whole = self._key_store_of(path) or self._project_of(path)
        # The deepest grant counts, so a wider one could not make a read grant writable.
        readable = containing(path, sorted(self._plan.rights.read, reverse=True))
        if readable and not (whole and containing(whole, [readable])):
            return readable
        return whole or self._data_folder_of(path)

    def _key_store_of(self, path: Path) -> Path | None:
        stores = self._system.key_stores
        return containing(path, [*stores, *stores.values()])

    def _project_of(self, path: Path) -> Path | None:
        folders = [each for each in (path, *path.parents) if each not in self._shared]
        for folder in folders:
            if real(folder) == self._plan.project:
                return folder
        repositories = (folder for folder in folders if os.path.lexists(folder / ".git"))
        return next(repositories, None)

    def _data_folder_of(self, path: Path) -> Path | None:
        if path in self._shared:
            return path if real(path) == self._user else None
        if containing(path, _SYSTEM) and not containing(path, [self._user]):
            return None
        folder = next(each for each in (path, *path.parents) if each.is_dir())
        if folder in self._shared:
            is_entry = path.parent == folder and (folder == _TMP or containing(path, [self._user]))
            return path if is_entry else None
        if not containing(path, [self._user, _TMP, Path("/opt")]):
            return folder
        # The outermost folder would be too much if it also held the project, as ~/src does.
        too_wide = {*self._shared, *(self._plan.project or self._user).parents}
        ways = [each for each in (folder, *folder.parents) if each not in too_wide]
        return ways[-1] if ways else folder

    def _is_own_data(self, unit: Path, path: Path) -> bool:
        """A server writes to its own data soon after it looks, so one question covers both."""
        if unit == self._plan.project or self._key_store_of(unit):
            return False
        if path.suffix in _DATABASES:
            return True
        names = self._name, os.path.basename(self._plan.spec.command[0])
        is_at_home = unit.parent in self._shared and containing(unit, [self._user])
        return bool(is_at_home and _words([unit.name]) & _words(names))

    def _is_held_back(self, path: Path) -> bool:
        """Whether the unit's write grant only seems to cover the path. Nobody would be asked."""
        is_new_at_home = path.parent == self._user and not path.exists()
        return path in self._plan.writable or (is_new_at_home and self._plan.rights.is_home_granted)

    def _offer(self, unit: Path, *, writes: bool) -> Offer | None:
        with contextlib.suppress(ConfinementError, OSError):
            way = follow(unit)
            subject = way.real
            if any(map(_is_in_shared_temp, (subject, *way.links))):
                return None
            asked = AskedGrant(unit, subject, writes)
            grants.resolve_asked(asked, self._system, self._plan.project)
            if not str(subject).isprintable() or (writes and self._is_held_back(subject)):
                return None
            risk = risk_of(subject, self._system, is_write=writes)
            # A unit does not start if a grant is missing, and these may soon be.
            can_be_kept = subject.is_dir() or (subject.exists() and subject.parent != _TMP)
            is_read_only = writes and bool(containing(subject, self._plan.rights.read))
            need = Need(
                "write" if writes else "read", str(subject), can_be_kept, risk, is_read_only
            )
            return Offer(need, asked)
        return None


def _is_in_shared_temp(path: Path) -> bool:
    """Its own server has it already, and may have put links there."""
    return str(path).startswith(str(real(_TMP) / known.SHARED_TEMP_PREFIX))


def _words(names: Iterable[str]) -> set[str]:
    return set(re.findall(r"[a-z]{4,}", " ".join(names).lower())) - _COMMON_WORDS
