"""The daemon's life: put the parts together, serve, and stop every server on the way out."""

import faulthandler
import functools
import hashlib
import os
import resource
import signal

import structlog
import trio

from mcpd import __version__
from mcpd.base.paths import Paths
from mcpd.daemon import heap
from mcpd.daemon.accepting import accept_forever
from mcpd.daemon.control import Control
from mcpd.daemon.http.listener import Listener
from mcpd.daemon.instance_lock import InstanceLock
from mcpd.daemon.log import configure as configure_log
from mcpd.daemon.unix import serve_connection
from mcpd.launcher.homes import clear_throwaways
from mcpd.loader.edit_watcher import watch_edits
from mcpd.loader.reloader import CHECK_TIMEOUT, Reloader
from mcpd.loader.snapshot import Snapshot
from mcpd.router.router import Router
from mcpd.systemd import activation, scope
from mcpd.systemd.manager import SystemdError
from mcpd_sandbox.cgroups import open_cgroups

_MAX_DESCRIPTORS = 65536
_HEARTBEAT = 5
_LAST_WORDS = 0.2  # seconds for hosts to be told what became of their open calls

log = structlog.get_logger()


def run(paths: Paths, claim: InstanceLock, *, detached: bool) -> None:
    """Serve until SIGTERM, SIGINT, `mcpd shutdown` or the loss of the socket."""
    configure_log(paths.daemon_log, detached=detached)
    faulthandler.enable()  # shows where it was stuck, if systemd's watchdog aborts it
    if not activation.is_main_process():  # systemd must not lose track of a service
        try:
            scope.enter()
        except SystemdError as error:
            log.info("no scope from systemd", cause=str(error))
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, _MAX_DESCRIPTORS), hard))
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # if ignored, exit statuses would be lost
    clear_throwaways(paths)
    try:
        trio.run(_serve, paths, claim)
    except Exception:
        log.exception("bug in the daemon")
        raise SystemExit(1) from None


async def _serve(paths: Paths, claim: InstanceLock) -> None:
    stopping, hosts, systemd = trio.Event(), trio.CancelScope(), activation.Notifier()
    home = hashlib.sha256(os.fsencode(paths.run)).hexdigest()[:12]
    async with open_cgroups(f"mcpd-{home}") as cgroups, trio.open_nursery() as nursery:
        reloader = Reloader(paths)
        router = Router(await reloader.load(), cgroups, nursery)
        http = Listener(router, reloader, nursery)
        http.apply(reloader.snapshot.settings.http)
        control = Control(router, reloader, http, stopping.set)

        async def apply(snapshot: Snapshot) -> None:
            if stopping.is_set():
                return
            http.apply(snapshot.settings.http)
            if router.registry.apply(snapshot):
                with trio.move_on_after(CHECK_TIMEOUT):
                    await router.registry.sandboxes_checked()

        nursery.start_soon(reloader.run, apply)
        router.background.spawn(watch_edits, reloader)
        await nursery.start(_watch_signals, reloader, stopping)
        nursery.start_soon(_serve_hosts, claim, control, hosts)
        nursery.start_soon(_heartbeat, claim, systemd, stopping)
        nursery.start_soon(heap.trim_at_lulls)
        log.info("listening", socket=str(paths.socket), http=http.url, version=__version__)
        systemd.tell("READY=1")

        await stopping.wait()
        log.info("shutting down")
        systemd.tell("STOPPING=1")
        claim.withdraw()
        # Servers may take seconds to stop. Hosts spend those waiting for the next daemon.
        hosts.relative_deadline = _LAST_WORDS
        await router.registry.stop_all()
        nursery.cancel_scope.cancel()


async def _serve_hosts(claim: InstanceLock, control: Control, hosts: trio.CancelScope) -> None:
    with hosts:
        await accept_forever(claim.listener, functools.partial(serve_connection, control))


async def _heartbeat(
    claim: InstanceLock, systemd: activation.Notifier, stopping: trio.Event
) -> None:
    """A daemon that no host can find would only keep its successor out."""
    while claim.stands():
        systemd.tell("WATCHDOG=1")
        await trio.sleep(min(_HEARTBEAT, systemd.watchdog / 3))
    if not stopping.is_set():
        log.warning("the socket was removed or replaced")
        stopping.set()


async def _watch_signals(
    reloader: Reloader, stopping: trio.Event, task_status: trio.TaskStatus[None]
) -> None:
    with trio.open_signal_receiver(signal.SIGTERM, signal.SIGINT, signal.SIGHUP) as received:
        task_status.started()
        async for number in received:
            if number == signal.SIGHUP:
                reloader.request(forced=True)
            else:
                stopping.set()
