"""Keeps installed packages, and records which release of each is in use."""

import contextlib
import hashlib
import os
import re
import tempfile
from pathlib import Path

import msgspec

from mcpd.base import files
from mcpd.base.json_store import JsonStore
from mcpd.base.paths import Paths
from mcpd.packages.launchers import Package

# Every sandbox sees its release here, both during the install and when the server runs.
MOUNT = Path("/mcpd/package")
_FORMAT = 1


class Release(msgspec.Struct, frozen=True):
    """One finished install. It never changes."""

    folder: str
    version: str
    program: str  # This path is relative to the folder.
    interpreter: str  # This is the node or python that installed it, outside the folder.
    versions: dict[str, str]  # These are the versions of the package and all its dependencies.

    def __post_init__(self) -> None:
        if not re.fullmatch(r"release-\w+", self.folder):
            raise ValueError("a release's folder must be one of mcpd's own")
        if os.path.isabs(self.program) or ".." in Path(self.program).parts:
            raise ValueError("a release's program must be in its folder")
        if not os.path.isabs(self.interpreter) or "\0" in self.program + self.interpreter:
            raise ValueError("a release's interpreter must be a full path")


class _EmptyLock(msgspec.Struct, frozen=True):
    """This stands for a missing file. A file that exists and names no release is damaged."""

    format: int


class PackageLock(_EmptyLock, frozen=True):
    current: Release
    previous: Release | None = None


class PackageStore:
    """The releases of one package. Units with the same package share them.

    If the lock file cannot be read, methods raise StoreError. The locked versions are then
    unknown, so nothing may be installed, run or deleted.
    """

    def __init__(self, paths: Paths, package: Package) -> None:
        label = re.sub(r"\W+", "-", package.name.rpartition("/")[2]).strip("-")[:40]
        digest = hashlib.sha256(msgspec.json.encode(package)).hexdigest()[:12]
        self.folder = paths.packages / f"{label}-{digest}"
        self._lock_file = JsonStore[_EmptyLock](
            self.folder / "lock.json",
            PackageLock,
            lambda: _EmptyLock(_FORMAT),
            if_damaged=f"delete {self.folder} to resolve the versions anew",
        )

    def read(self) -> PackageLock | None:
        """Return the lock if its current release can run. Otherwise an install is needed."""
        lock = self.locked()
        if lock and self.is_whole(lock.current):
            return lock
        return None

    def locked(self) -> PackageLock | None:
        """Return the lock, or None if no versions were ever resolved."""
        lock = self._lock_file.read()
        return lock if isinstance(lock, PackageLock) else None

    def is_whole(self, release: Release) -> bool:
        """Return whether the release's folder and its interpreter both still exist."""
        return os.path.isdir(self.path(release)) and os.path.exists(release.interpreter)

    def path(self, release: Release) -> Path:
        return (self.folder / release.folder).resolve()

    def npm_lock(self, folder: str) -> Path:
        """Return where a release's package-lock.json is copied before any of its code runs."""
        return self.folder / f"{folder}.json"

    def new_folder(self) -> Path:
        """Make a folder. `remove_unused` deletes it, unless it has become a release by then."""
        return Path(tempfile.mkdtemp(prefix="release-", dir=self.folder)).resolve()

    def switch(self, current: Release, previous: Release | None) -> None:
        """Replace the lock. This one step commits an install, an update or a rollback."""
        self._lock_file.write(PackageLock(_FORMAT, current, previous))

    def remove_unused(self) -> None:
        """Delete every release that the lock does not name. No install may be running."""
        lock = self.locked()
        kept = set()
        if lock:
            kept = {release.folder for release in (lock.current, lock.previous) if release}
        for path in self.folder.glob("release-*"):
            if path.stem not in kept:
                with contextlib.suppress(OSError):  # The next install tries again.
                    files.remove_tree(path)
