"""The router's side of one instance: it finds the host that each unprompted message is for."""

from __future__ import annotations

import math
import secrets
from collections.abc import Container
from typing import TYPE_CHECKING

import trio

from mcpd.protocol.capabilities import ROOTS
from mcpd.protocol.messages import UNAVAILABLE, Fields, Id, Message, RpcError, get, pack, raw
from mcpd.protocol.revisions import LAST_LEGACY, LOG_LEVELS, MODERN
from mcpd.router import questions, tasks
from mcpd.router.call import INTERACTIVE, Call
from mcpd.router.caller import Caller
from mcpd.router.lists import LiveLists
from mcpd.router.session import Request
from mcpd.router.subscriptions import Subscriptions
from mcpd.supervisor.service import SupervisedInstance

if TYPE_CHECKING:
    from mcpd.router.backend import Backend

MAX_QUESTIONS = 256


class Upstream:
    def __init__(self, backend: Backend, run: SupervisedInstance[Caller, Upstream]) -> None:
        self.backend = backend
        self.instance = run.instance
        self.nonce = secrets.token_hex(4)  # tells its task ids from every other instance's
        self.calls = 0
        self.has_resources = False
        self.held: Container[object] = ()  # the keys of the definitions that await approval
        self.lists = LiveLists(self)
        self.subscriptions = Subscriptions(self)
        self.tasks: dict[str, tasks.Task] = {}
        self._run = run
        self._levels_heard: set[str | None] = set()
        self._sole_caller: Caller | None = None  # while it has heard from no other
        self._is_fresh = True  # it has heard from no client
        self._is_mixed = False  # several hosts have had calls open since there was last none
        self._questions: dict[object, trio.CancelScope] = {}
        self._visits: dict[str, Caller] = {}  # by elicitationId

    @property
    def callers(self) -> list[Caller]:
        return self._run.users

    @property
    def is_ready(self) -> bool:
        return self._run.ready

    def open_calls(self) -> list[Call]:
        return [waiter for waiter in self.instance.open_requests if isinstance(waiter, Call)]

    def has_work(self) -> bool:
        return bool(self.tasks or self._questions or self.open_calls()) or not self.is_ready

    async def prepare(self) -> None:
        catalogue, terms = self.backend.catalogue, self._run.handshake
        self.has_resources = self.instance.server_info.offers("resources")
        await self.subscriptions.sync()
        await self.lists.load(catalogue.listing(terms))
        if not self.instance.exit_reason:
            speaks = self.backend.service.speaks
            self.backend.screen.shown(self.lists.listing)  # a catalogue counts as proof of pins
            self.lists.listing = catalogue.record(
                terms, self.lists.listing, speaks, is_pinned=self.backend.unit.is_pinned
            )

    def on_ready(self) -> None:
        self.lists.refresh_stale()
        self.subscriptions.sync_soon()
        self.on_listing_changed(None)

    def note_held(self) -> None:
        if self.is_ready:
            self.held = self.backend.screen.shown(self.lists.listing).held

    def on_listing_changed(self, announced: str | None) -> None:
        self.note_held()
        self.backend.on_change(self.backend, announced, self.callers if self._run.private else None)

    def on_end(self) -> None:
        for scope in self._questions.values():
            scope.cancel()
        for task in list(self.tasks.values()):
            task.forget()
        self.on_listing_changed(None)

    def note_heard_from(self, caller: Caller) -> None:
        """The server learns something of this client, which it may repeat at any later time."""
        if caller is not self._sole_caller:
            self._sole_caller = caller if self._is_fresh else None
            self._is_fresh = False

    def before_call(self, request: Request) -> None:
        caller = request.session.caller
        if caller is not self._sole_caller:
            self.note_heard_from(caller)
            calls = (each for each in self.instance.open_requests if isinstance(each, Call))
            other = next(calls, None)
            self._is_mixed = other is not None and (
                self._is_mixed or other.request.caller is not caller
            )
        self.calls += 1
        if request.client.log_level not in self._levels_heard:
            self.lower_log_level(request.client.log_level)

    def hint_for(self, call: Call) -> str:
        """What the sandbox refused during a call that failed. The host may be another's secret."""
        refused = self.instance.refused_since(call.since)
        if refused and self._is_mixed:
            return f"A connection was refused meanwhile; see `mcpd status {self.backend.name}`."
        return "\n".join(map(str, refused))

    def lower_log_level(self, level: str | None) -> None:
        """A legacy server has one level for all, so it gets the lowest and mcpd filters."""
        lowest = min(map(LOG_LEVELS.index, filter(None, self._levels_heard)), default=math.inf)
        self._levels_heard.add(level)
        has_level = self.instance.server_info.offers("logging") and not self.instance.is_modern
        if has_level and level and LOG_LEVELS.index(level) < lowest:
            self.instance.begin("logging/setLevel", pack(level=level))

    def on_roots_changed(self) -> None:
        if self._run.private and not self.instance.is_modern:
            self.instance.send(Message(method="notifications/roots/list_changed"))

    def on_late_reply(self, upstream_id: object) -> None:
        """Its call was cancelled or timed out, so it is dropped."""

    def _owner(self, params: Fields) -> Caller | None:
        """The one client that a message can be for, or None if that is not certain.

        An open call proves nothing: a server may speak of any call that it has ever had.
        """
        if self._run.private:
            return self.callers[0] if self.callers else None
        if task := self.tasks.get(tasks.related_id(params) or ""):
            return task.caller
        return self._sole_caller

    def _calls_of(self, caller: Caller | None) -> list[Call]:
        return [call for call in self.open_calls() if call.request.caller is caller]

    def on_request(self, request: Message) -> None:
        if len(self._questions) >= MAX_QUESTIONS or request.id in self._questions:
            error = RpcError(UNAVAILABLE, "too many questions are open, or this id is in use")
            self.instance.send(Message(request.id, error=error.fields()))
            return
        # A shared server would keep one host's roots and apply them to all.
        is_shared_roots = request.method == ROOTS and not self._run.private
        caller = None if is_shared_roots else self._owner(request.params or {})
        self._questions[request.id] = scope = trio.CancelScope()
        self.backend.spawn(self._answer, request, caller, scope)

    async def _answer(
        self, request: Message, caller: Caller | None, scope: trio.CancelScope
    ) -> None:
        params, calls = request.params or {}, self._calls_of(caller)
        if caller and (visit := get(params, "elicitationId", str)):
            self._visits = dict([*self._visits.items(), (visit, caller)][-MAX_QUESTIONS:])
        try:
            with scope, self.instance.holding(calls):
                call = _carrier(calls)
                answer = await questions.ask(self, caller, call, request.method or "", params)
                self.instance.send(Message(request.id, result=answer))
        except RpcError as error:
            self.instance.note(f"its question got an error: {error}")
            self.instance.send(Message(request.id, error=error.fields()))
        finally:
            del self._questions[request.id]

    def on_notification(self, method: str, params: Fields) -> None:
        match method.removeprefix("notifications/"):
            case "tools/list_changed" | "prompts/list_changed" | "resources/list_changed":
                self.lists.on_changed(method)
            case "resources/updated":
                self.subscriptions.on_updated(params)
            case "subscriptions/acknowledged":
                self.subscriptions.on_acknowledged(params)
            case "cancelled":
                self._on_cancelled(get(params, "requestId", Id))
            case "message":
                self._on_log(method, params)
            case "elicitation/complete":
                self._on_visit_complete(method, params)
            case "progress" | "tasks/status" | "tasks":
                self._on_task_news(method, params)

    def _on_visit_complete(self, method: str, params: Fields) -> None:
        caller = self._visits.pop(get(params, "elicitationId", str) or "", None)
        caller = caller or (self._owner({}) if self._run.private else None)
        if caller and caller.session and caller.client.revision == LAST_LEGACY:
            caller.session.notify(method, params)

    def _on_cancelled(self, ident: Id | None) -> None:
        if self.instance.is_modern:
            self.subscriptions.on_cancelled(ident)
        elif scope := self._questions.get(ident):
            scope.cancel()

    def _on_log(self, method: str, params: Fields) -> None:
        level = get(params, "level", str)
        data = bytes(params.get("data", b""))[:4096].decode(errors="replace")
        self.instance.note(f"{level}: {data}", "log")
        caller = self._owner(params)
        if caller is None:
            return
        if caller.view.merged:
            logger = get(params, "logger", str)
            params["logger"] = raw(self.backend.name + (f"/{logger}" if logger else ""))
        session = caller.session
        for request in reversed([call.request for call in self._calls_of(caller)]):
            is_legacy = request.client.revision != MODERN
            client = session.client if session and session.client and is_legacy else request.client
            if client.wants_log(level):
                request.notify(method, params)
                return
        if session and session.client and session.client.wants_log(level):
            session.notify(method, params)

    def _on_task_news(self, method: str, params: Fields) -> None:
        upstream_id = get(params, "progressToken", int)
        task = self.tasks.get(get(params, "taskId", str) or "")
        task = task or next(
            (each for each in self.tasks.values() if each.upstream_id == upstream_id), None
        )
        if task is None or not self.subscriptions.accepts(params):
            return
        tasks.publish_ids(params, self)
        if self.instance.is_modern:
            for watch in task.caller.watches:
                if task.public_id in watch.tasks:
                    watch.send(method, params)
        elif task.caller.session and (upstream_id is None or task.progress_token):
            token = pack(progressToken=task.progress_token if upstream_id else None)
            task.caller.session.notify(method, params | token)


def _carrier(calls: list[Call]) -> Call | None:
    """The call to send a question along with: the host's latest that is not parked already."""
    able = [c for c in calls if c.request.method in (*INTERACTIVE, "tasks/result")]
    free = [call for call in able if not (call.parking and call.parking.state)]
    return (free or able)[-1] if able else None
