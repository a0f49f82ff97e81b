"""These functions write files privately and atomically, and lock and delete them."""

import contextlib
import errno
import fcntl
import os
from collections.abc import Iterator
from pathlib import Path

_SYSTEM_PATH = "/usr/bin:/bin:/run/current-system/sw/bin"


def private_folder(folder: Path) -> Path:
    """Create `folder` and any missing parents, each for this user only."""
    if not folder.is_dir():
        private_folder(folder.parent)
        folder.mkdir(mode=0o700, exist_ok=True)
    return folder


def open_private(path: str, flags: int) -> int:
    """Pass this as the `opener` of `open`, so that only this user can read a new file."""
    return os.open(path, flags, 0o600)


def lock_of(file: Path) -> Path:
    """The lock is a file of its own, because `replace` swaps the file that it protects."""
    return file.with_name(f".{file.name}.lock")


@contextlib.contextmanager
def locked(file: Path) -> Iterator[None]:
    """Keep other editors of `file` out."""
    private_folder(file.parent)
    with lock_of(file).open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def remove_tree(folder: Path) -> None:
    """Delete a folder that a server has filled. Raises OSError if anything stays.

    shutil.rmtree stops at a read-only folder, and overflows the stack in a deep one.
    """
    import subprocess  # This module is slow to import, and is seldom needed.

    if not os.path.lexists(folder):
        return
    for command in ["chmod", "-R", "u+rwX"], ["rm", "-rf"]:
        done = subprocess.run(
            [*command, "--", folder], env={"PATH": _SYSTEM_PATH}, capture_output=True, check=False
        )
    if os.path.lexists(folder):
        complaint = done.stderr.decode(errors="replace").partition("\n")[0]
        raise OSError(errno.ENOTEMPTY, complaint, str(folder))


def try_lock(descriptor: int) -> bool:
    """Lock the file if nobody else has, and say whether that worked."""
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def replace(file: Path, content: bytes, mode: int = 0o600) -> None:
    """Write a file so that a crash leaves either the old one or the new."""
    import tempfile  # This module is slow to import, and most commands write nothing.

    descriptor, draft = tempfile.mkstemp(dir=private_folder(file.parent), prefix=".draft-")
    try:
        with open(descriptor, "wb") as stream:
            stream.write(content)
            stream.flush()
            os.fchmod(descriptor, mode)
            os.fsync(descriptor)
        os.replace(draft, file)
    except OSError:
        os.unlink(draft)
        raise


def stamp(file: Path) -> object:
    """Return a value that changes when the file is edited or replaced, or None without a file."""
    try:
        status = file.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_ctime_ns
