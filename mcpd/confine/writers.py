"""Who besides the user may have written a file or made a link.

Two kinds of folder are untrusted:

1. A folder that a server can write to, or once could. What it left there outlives its grant.
2. A project: the client's workspace, a unit's `project`, or any git checkout. A stranger's
   repository can put any file or link there.

mcpd follows no link out of such a folder, and runs nothing from a folder of the first kind
outside a sandbox.
"""

import os
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, Self

import msgspec

from mcpd.base.json_store import JsonStore
from mcpd.base.paths import Paths
from mcpd.base.symlinks import Resolved, containing
from mcpd.confine import known


class PlantedLink(NamedTuple):
    """A link that a server or a repository could have made."""

    link: Path
    folder: Path

    def __str__(self) -> str:
        return f"the link {self.link} is in {self.folder}, where others can put links"


@dataclass(frozen=True)
class Writers:
    """All paths, those passed to the methods too, are real ones."""

    user: Path
    granted: frozenset[Path]
    projects: frozenset[Path] = frozenset()

    def in_workspace(self, workspace: Path | None) -> Self:
        return replace(self, projects=self.projects | {workspace}) if workspace else self

    def server_folder(self, path: Path) -> Path | None:
        """The write grant, present or past, through which a server could change `path`."""
        return next(iter(self._grants_over(path)), None)

    def grants_and_projects_over(self, path: Path) -> list[Path]:
        """The write grants and the projects that hold `path`, leaving other checkouts aside."""
        projects = [folder for folder in (path, *path.parents) if folder in self.projects]
        return self._grants_over(path) + projects

    def folders(self, path: Path) -> list[Path]:
        """Every untrusted folder that holds `path`."""
        return self.grants_and_projects_over(path) + list(
            filter(self._is_checkout, (path, *path.parents))
        )

    def planted_link(self, resolved: Resolved) -> PlantedLink | None:
        """The first link on the way that lies in an untrusted folder."""
        for link in resolved.links:
            for folder in self.folders(link.parent):
                return PlantedLink(link, folder)
        return None

    def _grants_over(self, path: Path) -> list[Path]:
        grants = [folder for folder in (path, *path.parents) if folder in self.granted]
        if self._is_closed_to_home_grants(path):
            return [grant for grant in grants if not containing(self.user, [grant])]
        return grants

    def _is_closed_to_home_grants(self, path: Path) -> bool:
        """A grant of the home folder leaves out the folder itself, hidden entries and ~/bin."""
        if not containing(path, [self.user]):
            return False
        below = path.relative_to(self.user).parts
        return not below or below[0].startswith(".") or below[0] in known.EXECUTED_AT_HOME

    def _is_checkout(self, folder: Path) -> bool:
        """The user's own tools are checkouts too: /etc, the home folder, ~/.pyenv, ~/.nvm."""
        is_system = len(folder.parts) <= 2 or containing(folder, known.SYSTEM)
        is_hidden_at_home = folder.parent == self.user and folder.name.startswith(".")
        is_installed = folder.parent in (self.user / ".local/share", self.user / ".config")
        if is_system or is_hidden_at_home or is_installed or containing(self.user, [folder]):
            return False
        return os.path.lexists(folder / ".git")


class _WriteGrants(msgspec.Struct):
    format: int = 1
    folders: list[bytes] = []  # as bytes, since a path need not be UTF-8


def _store(paths: Paths) -> JsonStore[_WriteGrants]:
    return JsonStore(paths.write_grants, _WriteGrants, _WriteGrants, "delete it")


def granted_before(paths: Paths) -> frozenset[Path]:
    """Every path that a sandbox was ever given for writing. Raises StoreError."""
    return frozenset(Path(os.fsdecode(folder)) for folder in _store(paths).read().folders)


def remember_granted(paths: Paths, granted: Collection[Path]) -> None:
    """Call this before a sandbox may write to these paths. Raises StoreError."""
    if granted_before(paths).issuperset(granted):
        return
    with _store(paths).editing() as stored:
        folders = {*stored.folders, *map(os.fsencode, granted)}
        stored.folders = sorted(filter(os.path.lexists, folders))
