"""Puts the daemon's parts together, serves clients, and stops every server at the end."""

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
from mcpd.daemon import heap, requests
from mcpd.daemon.accepting import accept_forever
from mcpd.daemon.control import Control
from mcpd.daemon.http.listener import HttpListener
from mcpd.daemon.instance_lock import InstanceLock
from mcpd.daemon.log import configure as configure_log
from mcpd.daemon.unix import serve_connection
from mcpd.launcher.homes import clear_throwaways
from mcpd.launcher.shared_temp import clear_shared_temps
from mcpd.loader.edit_watcher import watch_edits
from mcpd.loader.reloader import CHECK_TIMEOUT, Reloader
from mcpd.loader.snapshot import Snapshot
from mcpd.router.router import Router
from mcpd.systemd import activation, scope
from mcpd.systemd.manager import SystemdError
from mcpd_sandbox.cgroups import open_cgroups

_MAX_DESCRIPTORS = 65536
_HEARTBEAT_INTERVAL = 5
_HANG_UP_DELAY = 0.2  # In this time, clients are told what became of their open calls.

log = structlog.get_logger()


def run(paths: Paths, lock: InstanceLock, *, detached: bool) -> None:
    """Serve until SIGTERM, SIGINT, `mcpd shutdown` or the loss of the socket."""
    configure_log(paths.daemon_log, detached=detached)
    faulthandler.enable()  # If systemd's watchdog aborts the daemon, this shows where it was.
    if not activation.is_main_process():  # A service must stay in its own cgroup.
        try:
            scope.enter()
        except SystemdError as error:
            log.info("no scope from systemd", cause=str(error))
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, _MAX_DESCRIPTORS), hard))
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # If it is ignored, exit statuses are lost.
    clear_throwaways(paths)
    clear_shared_temps()
    heap.tune()
    try:
        trio.run(_serve, paths, lock)
    except Exception:
        log.exception("bug in the daemon")
        raise SystemExit(1) from None


async def _serve(paths: Paths, lock: InstanceLock) -> None:
    stopping = trio.Event()
    serving = trio.CancelScope()
    systemd = activation.Notifier()
    home = hashlib.sha256(os.fsencode(paths.run)).hexdigest()[:12]
    async with open_cgroups(f"mcpd-{home}") as cgroups, trio.open_nursery() as nursery:
        reloader = Reloader(paths)
        router = Router(await reloader.load(), cgroups, nursery)
        requests.notify_desktop(router.registry.queue)
        http = HttpListener(router, reloader, nursery)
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
        nursery.start_soon(_serve_clients, lock, control, serving)
        nursery.start_soon(_heartbeat, lock, systemd, stopping)
        nursery.start_soon(heap.trim_when_idle)
        log.info("listening", socket=str(paths.socket), http=http.url, version=__version__)
        systemd.notify("READY=1")

        await stopping.wait()
        log.info("shutting down")
        systemd.notify("STOPPING=1")
        lock.stop_accepting()
        # Servers may take seconds to stop. Meanwhile, clients wait for the next daemon.
        serving.relative_deadline = _HANG_UP_DELAY
        await router.registry.stop_all()
        nursery.cancel_scope.cancel()


async def _serve_clients(lock: InstanceLock, control: Control, serving: trio.CancelScope) -> None:
    with serving:
        await accept_forever(lock.listener, functools.partial(serve_connection, control))


async def _heartbeat(
    lock: InstanceLock, systemd: activation.Notifier, stopping: trio.Event
) -> None:
    """Stop if clients cannot find this daemon, because it would only keep the next one out."""
    while lock.is_reachable():
        systemd.notify("WATCHDOG=1")
        await trio.sleep(min(_HEARTBEAT_INTERVAL, systemd.watchdog_timeout / 3))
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
