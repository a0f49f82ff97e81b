"""`mcpd serve`. It listens before it imports the daemon, so that clients can queue meanwhile."""

import contextlib
import gc
import os
import sys

from mcpd.base import address
from mcpd.base.errors import McpdError
from mcpd.base.paths import Paths
from mcpd.base.text import inert
from mcpd.daemon import instance_lock
from mcpd.systemd import activation, service
from mcpd.systemd.manager import SystemdError


def serve(home: str | None, *, detach: bool) -> None:
    paths = Paths.find(home)
    from_systemd = activation.take_listener()
    if detach or from_systemd:  # Then this process lacks the variables of the user's shell.
        paths = paths.recall_shell()
    else:
        paths.remember_shell()
    try:
        if detach and _start_service(paths):
            return
        lock = instance_lock.acquire(paths, from_systemd)
    except (McpdError, OSError) as error:
        sys.exit(inert(f"mcpd: {error}"))
    if detach:
        _detach(paths)

    # What the imports create lives for ever, so the garbage collector need never visit it.
    gc.disable()
    from mcpd.daemon import main

    gc.freeze()
    gc.enable()
    main.run(paths, lock, detached=detach)


def _start_service(paths: Paths) -> bool:
    """Return whether the service now runs. If it is broken, this process serves in its place."""
    with contextlib.suppress(SystemdError, OSError):
        if service.is_installed(paths):
            service.start()
            return address.is_served(paths.home) and paths.socket.exists()
    return False


def _detach(paths: Paths) -> None:
    """Return in a child that belongs to no client or terminal. The parent exits with success."""
    log = os.open(paths.daemon_log, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
    null = os.open(os.devnull, os.O_RDWR)
    if os.fork():
        os._exit(0)
    os.setsid()
    os.chdir("/")
    os.dup2(null, 0)
    os.dup2(null, 1)
    os.dup2(log, 2)
    os.close(log)
    os.close(null)
