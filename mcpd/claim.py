"""Becoming a home's one daemon: the lock, the socket, and leaving the terminal."""

import contextlib
import fcntl
import os
import socket
import time

from mcpd import address, files
from mcpd.places import Places

_PATIENCE = 15  # for a predecessor that is still stopping its servers


class AlreadyRunning(Exception):
    pass


def claim(places: Places) -> socket.socket:
    """Take the home and listen on its socket. Raises AlreadyRunning or OSError.

    The lock is held until this process ends, however it ends, so a socket that is found
    while holding it is a stale one.
    """
    for folder in places.run, places.state, places.cache, places.units:
        files.private_folder(folder)  # a sandbox can only be kept out of a folder that exists
    lock = os.open(places.lock, os.O_RDWR | os.O_CREAT, 0o600)
    deadline = time.monotonic() + _PATIENCE
    while not _try_lock(lock):
        if answered := address.connect(places.home):
            answered.close()
            raise AlreadyRunning
        if time.monotonic() > deadline:
            raise TimeoutError(f"a daemon holds {places.lock} but does not answer; end it")
        time.sleep(0.01)

    places.socket.unlink(missing_ok=True)
    listener = socket.socket(socket.AF_UNIX)
    with contextlib.ExitStack() as cleanup:
        cleanup.callback(os.close, folder_handle := os.open(places.run, os.O_PATH))
        cleanup.callback(os.umask, os.umask(0o177))
        listener.bind(address.short_address(folder_handle))
    listener.listen(socket.SOMAXCONN)
    return listener


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def detach(places: Places) -> None:
    """Return in a child that no host or terminal owns. The parent exits with success."""
    with contextlib.suppress(OSError):
        if places.daemon_log.stat().st_size > 1 << 20:
            places.daemon_log.replace(f"{places.daemon_log}.1")
    log = os.open(places.daemon_log, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
    nothing = os.open(os.devnull, os.O_RDWR)
    if os.fork():
        os._exit(0)
    os.setsid()
    os.chdir("/")
    for source, target in (nothing, 0), (nothing, 1), (log, 2):
        os.dup2(source, target)
    os.close(log)
    os.close(nothing)
