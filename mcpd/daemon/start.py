"""`mcpd serve`: take the home first, and load the daemon while hosts queue at its socket."""

import contextlib
import gc
import sys

from mcpd.base import address
from mcpd.base.paths import Paths
from mcpd.base.text import inert
from mcpd.daemon import instance_lock
from mcpd.imports import hidden, postponed
from mcpd.systemd import activation, service
from mcpd.systemd.manager import SystemdError


def serve(home: str | None, *, detach: bool) -> None:
    paths, passed = Paths.find(home), activation.take_listener()
    if detach or passed:  # then this is not the user's shell
        paths = paths.recall_shell()
    else:
        paths.remember_shell()
    try:
        if detach and _start_service(paths):
            return
        claimed = instance_lock.claim(paths, passed)
    except instance_lock.AlreadyRunning:
        sys.exit(inert(f"mcpd: a daemon is listening on {paths.socket}; see `mcpd status`"))
    except (address.NoDaemonError, OSError) as error:
        sys.exit(inert(f"mcpd: {error}"))
    if detach:
        instance_lock.detach(paths)

    gc.disable()
    # structlog and trio import these for features that the daemon uses seldom or never.
    with hidden("rich"), postponed("asyncio", "idna", "ssl", "structlog.threadlocal"):
        from mcpd.daemon import main
    gc.freeze()  # what the imports made lives for ever, so collections need not visit it
    gc.enable()
    main.run(paths, claimed, detached=detach)


def _start_service(paths: Paths) -> bool:
    """Whether the service has taken the job. A broken one must not leave hosts without mcpd."""
    with contextlib.suppress(SystemdError, OSError):
        if service.is_installed(paths):
            service.start()
            return address.is_served(paths.home) and paths.socket.exists()
    return False
