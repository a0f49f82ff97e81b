"""Carries out the control requests of the `mcpd` command. mcpd.protocol.control has the replies."""

from collections.abc import Callable
from pathlib import Path

import msgspec

from mcpd.approvals.question import Answer
from mcpd.audit import writer as audit_writer
from mcpd.base.errors import McpdError
from mcpd.catalog.pins import Audience
from mcpd.confine import workspace
from mcpd.daemon import requests, reviews, status
from mcpd.daemon.http.listener import HttpListener
from mcpd.loader.reloader import Reloader
from mcpd.protocol.control import (
    AnswerReply,
    DaemonStatus,
    ErrorReport,
    RequestsReply,
    ShutdownReply,
    StatusReply,
)
from mcpd.protocol.messages import (
    METHOD_NOT_FOUND,
    UNAVAILABLE,
    Fields,
    Json,
    RpcError,
    get,
    require,
)
from mcpd.router.caller import ClientView
from mcpd.router.router import Router
from mcpd.router.units.entry import UnitEntry
from mcpd.supervisor.machine import Quarantined, Signal
from mcpd.supervisor.quarantine import EVERYWHERE


class Control:
    def __init__(
        self, router: Router, reloader: Reloader, http: HttpListener, shut_down: Callable[[], None]
    ) -> None:
        self.router = router
        self.reloader = reloader
        self._http = http
        self._shut_down = shut_down

    async def perform(self, method: str, params: Fields) -> Json:
        """Return the result of a request. Raises RpcError, with an ErrorReport as its data."""
        try:
            reply = await self._reply(method, params)
        except McpdError as error:
            number = error.number if isinstance(error, RpcError) else UNAVAILABLE
            raise RpcError(number, error.cause, ErrorReport.of(error), fix=error.fix) from error
        finally:
            # The command may go on to read or delete the audit log. `mcpd audit` pings for this.
            audit_writer.flush_all()
        return msgspec.structs.asdict(reply) if reply else {}

    async def _reply(self, method: str, params: Fields) -> msgspec.Struct | None:
        match method.removeprefix("mcpd/"):
            case "ping":
                return None
            case "status":
                return self._status(get(params, "unit", str))
            case "shutdown":
                self._shut_down()
                return ShutdownReply(self._daemon_status())
            case "renew":
                self.router.registry.renew(self._entry(require(params, "unit")))
                return None
            case "relist":
                await self._forget_listings(self._entry(require(params, "unit")))
                return None
            case "review":
                unit = get(params, "unit", str)
                named = self._entry(unit) if unit else None
                folder = self._workspace(params)
                audience = get(params, "audience", Audience)
                return await reviews.show(self.router.registry, named, folder, audience)
            case "approve":
                entry = self._entry(require(params, "unit"))
                approval = await reviews.approve(self.router.registry, entry, params)
                await self.reloader.refresh()  # An answer of `always` has edited the unit.
                return approval
            case "requests":
                return self._requests(params)
            case "answer":
                return await self._answer(params)
            case "reload":
                await self.reloader.refresh(forced=True)
                await self.router.registry.settled()
                return self._status(None)
            case "start" | "stop" | "restart" | "release" | "quarantine" as verb:
                entry = self._entry(require(params, "unit"))
                entry.unit_log.record("state", "ordered", f"mcpd {verb}")
                await self._change(entry, verb, params)
                return status.describe_units(self.router, [entry])[0]
        raise RpcError(
            METHOD_NOT_FOUND, f"this daemon does not know {method}", fix="run `mcpd shutdown`"
        )

    def _entry(self, name: str) -> UnitEntry:
        self.router.check(ClientView(unit=name))
        return self.router.registry.entries[name]

    def _requests(self, params: Fields) -> RequestsReply:
        queue = self.router.registry.queue
        unit = get(params, "unit", str)
        waiting = queue.unanswered(self._entry(unit).name if unit else None)
        if get(params, "is_watching", bool):
            queue.note_open_terminal(unit)
        return RequestsReply([requests.describe(request) for request in waiting])

    async def _answer(self, params: Fields) -> AnswerReply:
        queue = self.router.registry.queue
        ids = get(params, "ids", set[str]) or set()
        chosen = requests.with_ids(queue, require(params, "unit"), ids)
        answered = await requests.answer_all(queue, chosen, get(params, "answer", Answer) or "no")
        await self.reloader.refresh()
        return AnswerReply(answered)

    def _workspace(self, params: Fields) -> Path | None:
        return workspace.guessed(get(params, "cwd", str), self.router.user_home)

    def _daemon_status(self) -> DaemonStatus:
        return status.describe_daemon(self.router, self._http.url, self._http.problem)

    def _status(self, name: str | None) -> StatusReply:
        entries = [self._entry(name)] if name else self.router.registry.entries.values()
        return StatusReply(self._daemon_status(), status.describe_units(self.router, entries))

    async def _forget_listings(self, entry: UnitEntry) -> None:
        """Stop the unit and drop its catalogs, so that the next list starts it again."""
        registry = self.router.registry
        backends = list(entry.backends.values())
        for catalog in registry.paths.catalogues(entry.name).glob("*.json"):
            catalog.unlink(missing_ok=True)
        registry.renew(entry)
        for backend in backends:
            await backend.retired.wait()

    async def _change(self, entry: UnitEntry, verb: str, params: Fields) -> None:
        if verb in ("start", "restart"):
            self._start(entry, params, restart=verb == "restart")
        elif verb == "quarantine":
            by_hand = Quarantined("the user said so")
            entry.quarantines.add(EVERYWHERE, by_hand)
            for backend in entry.all_backends():
                backend.service.quarantine(by_hand)
        else:
            entry.stopped = entry.stopped or verb == "stop"
            if verb == "release":
                entry.quarantines.clear()
            for backend in entry.all_backends():
                backend.service.signal(Signal(verb))
                if entry.stopped:
                    backend.service.signal(Signal.STOP)
        for backend in entry.all_backends():
            await backend.service.settled()

    def _start(self, entry: UnitEntry, params: Fields, *, restart: bool) -> None:
        folder = self._workspace(params)
        here = self.router.registry.backend(entry, folder)
        obstacle = entry.obstacle(folder)
        if obstacle and not entry.backends:
            raise McpdError(f"{entry.name} cannot start: {obstacle.text}", code=obstacle.code)
        if here and isinstance(here.service.state, Quarantined):
            raise McpdError(
                f"{entry.name} is quarantined", f"run `mcpd release {entry.name}` first"
            )
        entry.stopped = False
        for backend in entry.backends.values():
            backend.stop_waiting_for_late_tools()
            if restart:
                backend.service.close_all("it was restarted")
            backend.service.signal(Signal.START)
        if here:
            here.service.keep_warm(folder)
