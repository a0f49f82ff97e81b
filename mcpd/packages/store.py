"""Where installed packages are kept, and which release of each is in use."""

import contextlib
import hashlib
import os
import re
import tempfile
from pathlib import Path

import msgspec

from mcpd.base import files
from mcpd.base.paths import Paths
from mcpd.packages.launchers import Package

# Every sandbox sees its release here, while it is installed and while it runs.
MOUNT = Path("/mcpd/package")
_FORMAT = 1


class BadLock(Exception):
    """Which versions are locked cannot be told, so none may be installed, run or deleted."""

    def __init__(self, cause: str, fix: str) -> None:
        super().__init__(f"{cause}; fix: {fix}")
        self.cause = cause
        self.fix = fix


class Release(msgspec.Struct, frozen=True):
    """One finished install. It never changes."""

    folder: str
    version: str
    program: str  # relative to the folder
    interpreter: str  # the node or python outside that it was installed with
    versions: dict[str, str]  # of everything in it

    def __post_init__(self) -> None:
        if not re.fullmatch(r"release-\w+", self.folder):
            raise ValueError("a release's folder must be one of mcpd's own")
        if os.path.isabs(self.program) or ".." in Path(self.program).parts:
            raise ValueError("a release's program must be in its folder")
        if not os.path.isabs(self.interpreter) or "\0" in self.program + self.interpreter:
            raise ValueError("a release's interpreter must be a full path")


class _Stamp(msgspec.Struct, frozen=True):
    """What a lock of any format has."""

    format: int


class Lock(_Stamp, frozen=True):
    current: Release
    previous: Release | None = None


class PackageStore:
    """The releases of one package. Units with the same package share it."""

    def __init__(self, paths: Paths, package: Package) -> None:
        label = re.sub(r"\W+", "-", package.name.rpartition("/")[2]).strip("-")[:40]
        digest = hashlib.sha256(msgspec.json.encode(package)).hexdigest()[:12]
        self.folder = paths.packages / f"{label}-{digest}"
        self._file = self.folder / "lock.json"

    def read(self) -> Lock | None:
        """None if there is nothing to run until an installer has been at work. Raises BadLock."""
        lock = self.locked()
        return lock if lock and self.is_whole(lock.current) else None

    def is_whole(self, release: Release) -> bool:
        return os.path.isdir(self.path(release)) and os.path.exists(release.interpreter)

    def locked(self) -> Lock | None:
        """None if no versions were ever resolved. Raises BadLock."""
        fix = f"restore it, or delete {self.folder} to resolve the versions anew"
        try:
            content = self._file.read_bytes()
            if msgspec.json.decode(content, type=_Stamp).format > _FORMAT:
                raise BadLock(f"{self._file} is from a newer mcpd", "upgrade this one")
            return msgspec.json.decode(content, type=Lock)
        except FileNotFoundError:
            return None
        except OSError as error:
            cause = f"{self._file} cannot be read: {error.strerror}"
            raise BadLock(cause, "check its permissions") from error
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise BadLock(f"{self._file} is damaged: {error}", fix) from error

    def path(self, release: Release) -> Path:
        return (self.folder / release.folder).resolve()

    def npm_lock(self, folder: str) -> Path:
        """A copy of a release's package-lock.json, from before any of its code ran."""
        return self.folder / f"{folder}.json"

    def new_folder(self) -> Path:
        """It lasts until the next `tidy`, unless it has become a release by then."""
        return Path(tempfile.mkdtemp(prefix="release-", dir=self.folder)).resolve()

    def switch(self, current: Release, previous: Release | None) -> None:
        """The one step that makes an install, an update or a rollback happen."""
        files.replace(self._file, msgspec.json.encode(Lock(_FORMAT, current, previous)))

    def tidy(self) -> None:
        """Delete everything but the two releases. The caller must keep installs out.

        Raises BadLock.
        """
        lock = self.locked()
        kept = {each.folder for each in (lock.current, lock.previous) if each} if lock else ()
        for each in self.folder.glob("release-*"):
            if each.stem not in kept:
                with contextlib.suppress(OSError):  # the next install tries again
                    files.remove_tree(each)
