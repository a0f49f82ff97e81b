"""`mcpd serve`: take the home first, and load the daemon while hosts queue at its socket."""

import contextlib
import gc
import sys

from mcpd import address, claim
from mcpd.imports import hidden, postponed
from mcpd.places import Places
from mcpd.systemd import activation, service
from mcpd.systemd.manager import SystemdError
from mcpd.text import inert


def serve(home: str | None, *, detach: bool) -> None:
    places, passed = Places.find(home), activation.take_listener()
    if detach or passed:  # then this is not the user's shell
        places = places.recall_shell()
    else:
        places.remember_shell()
    try:
        if detach and _start_service(places):
            return
        claimed = claim.claim(places, passed)
    except claim.AlreadyRunning:
        sys.exit(inert(f"mcpd: a daemon is listening on {places.socket}; see `mcpd status`"))
    except (address.Unreachable, OSError) as error:
        sys.exit(inert(f"mcpd: {error}"))
    if detach:
        claim.detach(places)

    gc.disable()
    # structlog and trio import these for features that the daemon uses seldom or never.
    with hidden("rich"), postponed("asyncio", "idna", "ssl", "structlog.threadlocal"):
        from mcpd import daemon
    gc.freeze()  # what the imports made lives for ever, so collections need not visit it
    gc.enable()
    daemon.run(places, claimed, detached=detach)


def _start_service(places: Places) -> bool:
    """Whether the service has taken the job. A broken one must not leave hosts without mcpd."""
    with contextlib.suppress(SystemdError, OSError):
        if service.is_installed(places):
            service.start()
            return address.is_served(places.home) and places.socket.exists()
    return False
