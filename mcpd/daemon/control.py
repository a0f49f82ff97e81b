"""Requests from the `mcpd` command."""

from collections.abc import Callable
from pathlib import Path
from typing import Protocol

from mcpd.catalog.pins import Audience
from mcpd.config.settings import Http
from mcpd.confine import workspace
from mcpd.daemon import reviews, status
from mcpd.loader import edit_watcher
from mcpd.loader.snapshot import sources
from mcpd.protocol.messages import (
    METHOD_NOT_FOUND,
    UNAVAILABLE,
    Fields,
    Json,
    RpcError,
    get,
    require,
)
from mcpd.router.caller import View
from mcpd.router.entry import Entry
from mcpd.router.router import Router
from mcpd.supervisor.machine import Quarantined, Signal
from mcpd.supervisor.quarantine import EVERYWHERE


class HttpListener(Protocol):
    url: str | None
    problem: str | None

    def apply(self, settings: Http | None) -> None: ...


class Control:
    def __init__(self, router: Router, http: HttpListener, shut_down: Callable[[], None]) -> None:
        self.router = router
        self._http = http
        self._shut_down = shut_down
        router.background.spawn(edit_watcher.watch, self._watched_files, self.refresh)

    def _watched_files(self) -> list[Path]:
        paths, loaded = self.router.registry.paths, self.router.registry.snapshot
        return [paths.units / "*", *(f for f in sources(paths, loaded) if f != paths.secrets)]

    def refresh(self, *, forced: bool = False) -> None:
        self.router.refresh(forced=forced)
        self._http.apply(self.router.registry.snapshot.settings.http)

    async def perform(self, method: str, params: Fields) -> Json:
        """Raises RpcError."""
        match method.removeprefix("mcpd/"):
            case "ping":
                return {}
            case "status":
                return self._status(get(params, "unit", str))
            case "shutdown":
                self._shut_down()
                return {"daemon": status.describe_daemon(self.router)}
            case "renew":
                self.router.registry.renew(self._entry(require(params, "unit")))
                return {}
            case "review":
                unit, audience = get(params, "unit", str), get(params, "audience", Audience)
                named, folder = self._entry(unit) if unit else None, self._workspace(params)
                return await reviews.show(self.router.registry, named, folder, audience)
            case "approve":
                entry = self._entry(require(params, "unit"))
                return reviews.approve(self.router.registry, entry, params)
            case "reload":
                self.refresh(forced=True)
                for entry in list(self.router.registry.entries.values()):
                    for backend in [*entry.backends.values(), *entry.retiring]:
                        await backend.transport.settled()
                return self._status(None)
            case "start" | "stop" | "restart" | "release" | "quarantine" as verb:
                entry = self._entry(require(params, "unit"))
                entry.unit_log.record("state", "ordered", f"mcpd {verb}")
                await self._change(entry, verb, params)
                return status.describe_units(self.router, [entry])[0]
        raise RpcError(METHOD_NOT_FOUND, f"this daemon does not know {method}; run `mcpd shutdown`")

    def _entry(self, name: str) -> Entry:
        self.router.check(View(unit=name))
        return self.router.registry.entries[name]

    def _workspace(self, params: Fields) -> Path | None:
        return workspace.guessed(get(params, "cwd", str), self.router.user_home)

    def _status(self, name: str | None) -> Json:
        registry = self.router.registry
        entries = [self._entry(name)] if name else registry.entries.values()
        problems = [*map(str, registry.snapshot.settings_problems), self._http.problem]
        daemon = {"http": self._http.url, "problems": list(filter(None, problems))}
        return {
            "daemon": status.describe_daemon(self.router) | daemon,
            "units": status.describe_units(self.router, entries),
        }

    async def _change(self, entry: Entry, verb: str, params: Fields) -> None:
        if verb in ("start", "restart"):
            self._start(entry, params, restart=verb == "restart")
        elif verb == "quarantine":
            entry.quarantines.add(EVERYWHERE, by_hand := Quarantined("the user said so"))
            for backend in [*entry.backends.values(), *entry.retiring]:
                backend.service.quarantine(by_hand)
        else:
            entry.stopped = entry.stopped or verb == "stop"
            if verb == "release":
                entry.quarantines.clear()
            for backend in [*entry.backends.values(), *entry.retiring]:
                backend.service.signal(Signal(verb))
                if entry.stopped:
                    backend.service.signal(Signal.STOP)
        for backend in list(entry.backends.values()):
            await backend.service.settled()

    def _start(self, entry: Entry, params: Fields, *, restart: bool) -> None:
        folder = self._workspace(params)
        here = self.router.registry.backend(entry, folder)
        obstacle = entry.obstacle(folder)
        if obstacle and not entry.backends:
            raise RpcError(UNAVAILABLE, f"{entry.name} cannot start: {obstacle.text}")
        if here and isinstance(here.service.state, Quarantined):
            text = f"{entry.name} is quarantined; run `mcpd release {entry.name}` first"
            raise RpcError(UNAVAILABLE, text)
        entry.stopped = False
        for backend in entry.backends.values():
            if restart:
                backend.service.close_all("it was restarted")
            backend.service.signal(Signal.START)
        if here:
            here.service.keep_warm()
