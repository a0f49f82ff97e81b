"""Where installed packages are kept, and which release of each is in use."""

import hashlib
import re
import shutil
import tempfile
from pathlib import Path

import msgspec

from mcpd import files
from mcpd.packages.launchers import Package
from mcpd.places import Places

# Every sandbox sees its release here, while it is installed and while it runs.
MOUNT = Path("/mcpd/package")
_FORMAT = 1


class Release(msgspec.Struct, frozen=True):
    """One finished install. It never changes."""

    folder: str
    version: str
    program: str  # relative to the folder
    interpreter: str  # the node or python outside that it was installed with
    versions: dict[str, str]  # of everything in it


class Lock(msgspec.Struct, frozen=True):
    format: int
    current: Release
    previous: Release | None = None


class Shelf:
    """The releases of one package. Units with the same package share it."""

    def __init__(self, places: Places, package: Package) -> None:
        label = re.sub(r"\W+", "-", package.name.rpartition("/")[2]).strip("-")[:40]
        digest = hashlib.sha256(msgspec.json.encode(package)).hexdigest()[:12]
        self.folder = places.state / "packages" / f"{label}-{digest}"
        self._file = self.folder / "lock.json"

    def read(self) -> Lock | None:
        """None if nothing usable is installed, which a new install mends."""
        try:
            lock = msgspec.json.decode(self._file.read_bytes(), type=Lock)
        except (FileNotFoundError, msgspec.DecodeError):
            return None
        current = lock.current
        is_whole = self.path(current).is_dir() and Path(current.interpreter).exists()
        return lock if lock.format == _FORMAT and is_whole else None

    def path(self, release: Release) -> Path:
        return (self.folder / release.folder).resolve()

    def new_folder(self) -> Path:
        """It lasts until the next `tidy`, unless it has become a release by then."""
        return Path(tempfile.mkdtemp(prefix="release-", dir=self.folder)).resolve()

    def switch(self, current: Release, previous: Release | None) -> None:
        """The one step that makes an install, an update or a rollback happen."""
        files.replace(self._file, msgspec.json.encode(Lock(_FORMAT, current, previous)))

    def tidy(self) -> None:
        """Delete every folder but the two releases. The caller must keep installs out."""
        lock = self.read()
        kept = {each.folder for each in (lock.current, lock.previous) if each} if lock else ()
        for folder in self.folder.iterdir():
            if folder.is_dir() and folder.name not in kept:
                shutil.rmtree(folder, ignore_errors=True)
