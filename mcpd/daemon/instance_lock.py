"""Becoming a home's one daemon: the lock, the socket, and leaving the terminal."""

import contextlib
import fcntl
import os
import shlex
import socket
import time
from pathlib import Path

from mcpd.base import address, files
from mcpd.base.paths import Paths

_PATIENCE = 30  # for a predecessor that has yet to notice, or is still stopping its servers


class AlreadyRunning(Exception):
    pass


class InstanceLock:
    """The home's socket. If it is `borrowed`, it is systemd's, and outlives the daemon."""

    def __init__(self, listener: socket.socket, file: Path, *, borrowed: bool) -> None:
        self.listener = listener
        self._file = file
        self._identity = file.stat()
        self._borrowed = borrowed
        self._folder = os.open(file.parent, os.O_RDONLY)
        fcntl.flock(self._folder, fcntl.LOCK_EX)  # for address.is_served

    def stands(self) -> bool:
        """Whether hosts still find this socket. It may be deleted, or replaced by systemd's."""
        try:
            return os.path.samestat(self._file.stat(), self._identity)
        except OSError:
            return False

    def withdraw(self) -> None:
        os.close(self._folder)
        if not self._borrowed and self.stands():
            self._file.unlink(missing_ok=True)


def claim(paths: Paths, passed: socket.socket | None) -> InstanceLock:
    """Take the home, and its socket unless systemd `passed` it. Raises AlreadyRunning or OSError.

    The lock is held until this process ends, however it ends, so a socket that does not answer
    while holding it is a stale one.
    """
    prepare(paths)
    lock = os.open(paths.lock, os.O_RDWR | os.O_CREAT, 0o600)
    deadline = time.monotonic() + _PATIENCE
    while True:
        locked = files.try_lock(lock)
        if not passed and (answered := address.try_connect(paths.home)):
            answered.close()
            raise AlreadyRunning
        if locked:
            return InstanceLock(passed or _listen(paths), paths.socket, borrowed=bool(passed))
        if time.monotonic() > deadline:
            raise TimeoutError(f"a daemon holds {paths.lock} but does not answer; end it")
        time.sleep(0.01)


def prepare(paths: Paths) -> None:
    for folder in paths.run, paths.state, paths.cache, paths.units:
        files.private_folder(folder)  # a sandbox can only be kept out of a folder that exists


def _listen(paths: Paths) -> socket.socket:
    paths.socket.unlink(missing_ok=True)
    listener = socket.socket(socket.AF_UNIX)
    with contextlib.ExitStack() as cleanup:
        cleanup.callback(os.close, folder_handle := os.open(paths.run, os.O_PATH))
        cleanup.callback(os.umask, os.umask(0o177))
        listener.bind(address.short_address(folder_handle))
    listener.listen(socket.SOMAXCONN)
    return listener


def detach(paths: Paths) -> None:
    """Return in a child that no host or terminal owns. The parent exits with success."""
    log = os.open(paths.daemon_log, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
    nothing = os.open(os.devnull, os.O_RDWR)
    if os.fork():
        os._exit(0)
    os.setsid()
    os.chdir("/")
    for source, target in (nothing, 0), (nothing, 1), (log, 2):
        os.dup2(source, target)
    os.close(log)
    os.close(nothing)


def how_to_kill(paths: Paths) -> str:
    """For a daemon that is stuck, and so handles no other signal. It alone holds the lock open."""
    return f"run `fuser -k {shlex.quote(str(paths.lock))}`; hosts then start another"
