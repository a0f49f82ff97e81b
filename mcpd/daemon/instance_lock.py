"""Makes sure that a home has one daemon, and gives that daemon the socket.

1. The daemon locks the lock file until it exits. So whoever has that lock knows that a socket
   which does not answer is stale.
2. The daemon also locks the socket's folder, for as long as it accepts clients. Commands test
   that lock, because connecting to systemd's socket would start a daemon.
3. The daemon removes the socket only if it made it, and if nobody has replaced it.
"""

import contextlib
import fcntl
import os
import shlex
import socket
import time
from pathlib import Path

from mcpd.base import address, files
from mcpd.base.errors import McpdError
from mcpd.base.paths import Paths

_LOCK_TIMEOUT = 30  # The previous daemon may still be stopping its servers.


class InstanceLock:
    """This holds the home's socket. A `borrowed` one is systemd's, and outlives the daemon."""

    def __init__(self, listener: socket.socket, file: Path, *, borrowed: bool) -> None:
        self.listener = listener
        self._file = file
        self._identity = file.stat()
        self._borrowed = borrowed
        self._folder = os.open(file.parent, os.O_RDONLY)
        fcntl.flock(self._folder, fcntl.LOCK_EX)  # address.is_served tests this lock.

    def is_reachable(self) -> bool:
        """Return whether clients still find this socket. It may be deleted or replaced."""
        try:
            return os.path.samestat(self._file.stat(), self._identity)
        except OSError:
            return False

    def stop_accepting(self) -> None:
        os.close(self._folder)
        if not self._borrowed and self.is_reachable():
            self._file.unlink(missing_ok=True)


def acquire(paths: Paths, from_systemd: socket.socket | None) -> InstanceLock:
    """Lock the home, and listen unless systemd does. Raises McpdError or OSError."""
    prepare(paths)
    lock = os.open(paths.lock, os.O_RDWR | os.O_CREAT, 0o600)
    deadline = time.monotonic() + _LOCK_TIMEOUT
    while True:
        is_locked = files.try_lock(lock)
        if not from_systemd:
            _refuse_if_served(paths)
        if is_locked:
            listener = from_systemd or _listen(paths)
            return InstanceLock(listener, paths.socket, borrowed=bool(from_systemd))
        if time.monotonic() > deadline:
            raise McpdError(f"a daemon holds {paths.lock} but does not answer", how_to_kill(paths))
        time.sleep(0.01)


def _refuse_if_served(paths: Paths) -> None:
    connection = address.try_connect(paths.home)
    if connection:
        connection.close()
        raise McpdError(f"a daemon is listening on {paths.socket}", "see `mcpd status`")


def prepare(paths: Paths) -> None:
    for folder in paths.run, paths.state, paths.cache, paths.units:
        files.private_folder(folder)  # A sandbox can only be kept out of a folder that exists.


def _listen(paths: Paths) -> socket.socket:
    paths.socket.unlink(missing_ok=True)
    listener = socket.socket(socket.AF_UNIX)
    with contextlib.ExitStack() as cleanup:
        folder = os.open(paths.run, os.O_PATH)
        cleanup.callback(os.close, folder)
        old_umask = os.umask(0o177)
        cleanup.callback(os.umask, old_umask)
        listener.bind(address.short_address(folder))
    listener.listen(socket.SOMAXCONN)
    return listener


def how_to_kill(paths: Paths) -> str:
    """A stuck daemon ends only by SIGKILL. No other process has the lock file open."""
    return f"run `fuser -k {shlex.quote(str(paths.lock))}`; clients then start another"
