"""The daemon's life: put the parts together, serve, and stop every server on the way out."""

import datetime
import functools
import gc
import hashlib
import os
import resource
import signal
import socket
import sys
from collections.abc import MutableMapping
from typing import Any

import structlog
import trio

from mcpd import __version__
from mcpd.endpoints.accepting import accept_forever
from mcpd.endpoints.control import Control
from mcpd.endpoints.http.listener import Listener
from mcpd.endpoints.unix import serve_connection
from mcpd.places import Places
from mcpd.router.router import Router
from mcpd.supervisor.homes import clear_throwaways
from mcpd.text import one_line
from mcpd_sandbox.cgroups import open_cgroups

_MAX_DESCRIPTORS = 65536

log = structlog.get_logger()


def run(places: Places, listener: socket.socket) -> None:
    """Serve until SIGTERM, SIGINT or `mcpd shutdown`. `listener` comes from `claim`."""
    _configure_log()
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, _MAX_DESCRIPTORS), hard))
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # if ignored, exit statuses would be lost
    clear_throwaways(places)
    gc.freeze()  # what the imports made lives for ever, so collections need not visit it
    trio.run(_serve, places, listener)


async def _serve(places: Places, listener: socket.socket) -> None:
    stopping = trio.Event()
    home = hashlib.sha256(os.fsencode(places.run)).hexdigest()[:12]
    async with open_cgroups(f"mcpd-{home}") as cgroups, trio.open_nursery() as nursery:
        router = Router(places, cgroups, nursery)
        control = Control(router, http := Listener(router, nursery), stopping.set)
        control.refresh()
        await nursery.start(_watch_signals, control, stopping)
        nursery.start_soon(accept_forever, listener, functools.partial(serve_connection, control))
        log.info("listening", socket=str(places.socket), http=http.url, version=__version__)

        await stopping.wait()
        log.info("shutting down")
        places.socket.unlink(missing_ok=True)
        await router.registry.stop_all()
        nursery.cancel_scope.cancel()


async def _watch_signals(
    control: Control, stopping: trio.Event, task_status: trio.TaskStatus[None]
) -> None:
    with trio.open_signal_receiver(signal.SIGTERM, signal.SIGINT, signal.SIGHUP) as received:
        task_status.started()
        async for number in received:
            if number == signal.SIGHUP:
                control.refresh()
            else:
                stopping.set()


def _configure_log() -> None:
    def stamp(_: object, __: str, event: MutableMapping[str, Any]) -> MutableMapping[str, Any]:
        safe = {k: one_line(v) if isinstance(v, str) else v for k, v in event.items()}
        return safe | {"timestamp": datetime.datetime.now().isoformat(timespec="milliseconds")}

    renderer = structlog.dev.ConsoleRenderer(
        colors=sys.stderr.isatty() and not os.environ.get("NO_COLOR"),
        exception_formatter=structlog.dev.plain_traceback,
    )
    structlog.configure(
        processors=[structlog.processors.add_log_level, stamp, renderer],
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
    )
