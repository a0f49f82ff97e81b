"""The router's side of one instance. It finds the client that each unprompted message is for.

A reply has an id, which leads to its call. A question, a log line or a refused connection has
none, and must never reach the wrong client. An open call proves nothing, because a server may act
on any call that it has ever had. So such a message goes to a client only in these cases:

1. The instance is private to that client.
2. The message names one of that client's tasks.
3. The instance has never heard from any other client.
"""

import math
from collections.abc import Callable, Container
from pathlib import Path

import trio

from mcpd.catalog.catalog import Catalog, ScreenedListing
from mcpd.catalog.listing import TOOLS
from mcpd.catalog.live import STARTUP_WINDOW, LiveLists
from mcpd.config.unit import Unit
from mcpd.policy.needs import Need
from mcpd.protocol.capabilities import ROOTS
from mcpd.protocol.messages import Fields, Id, Message, get, pack, raw
from mcpd.protocol.revisions import LAST_LEGACY, LOG_LEVELS, MODERN, Era
from mcpd.router.background import Background
from mcpd.router.caller import Caller
from mcpd.router.open_call import OpenCall
from mcpd.router.questions.needs import NeedHandler, UnitRequests
from mcpd.router.questions.relay import QuestionRelay
from mcpd.router.session import Request
from mcpd.router.tasks import TaskTable
from mcpd.router.units.subscriptions import Subscriptions
from mcpd.supervisor.service import SupervisedInstance

_MAX_LOGGED = 4096  # The unit's log keeps this many bytes of one log message.


class Upstream:
    """`on_change` takes the capability that was announced as changed, and the callers to tell."""

    def __init__(
        self,
        unit: str,
        run: SupervisedInstance[Caller, "Upstream"],
        catalog: Catalog,
        background: Background,
        *,
        requests: UnitRequests,
        workspace: Path | None,
        current_unit: Callable[[], Unit],
        waiting_calls: Callable[[], list[OpenCall]],
        known_eras: Callable[[], dict[Era, bool]],
        on_change: Callable[[str | None, list[Caller] | None], None],
    ) -> None:
        instance = run.instance
        self.instance = instance
        self.calls = 0
        self.has_resources = False
        self.lists = LiveLists(
            instance, lambda: self.calls, background.spawn, self._on_lists_changed
        )
        self.listing = ScreenedListing(self.lists.listing, self.lists.listing)
        self.held: Container[object] = ()  # It has the keys of definitions that await approval.
        self.tasks = TaskTable(unit, instance)
        self.questions = QuestionRelay(unit, instance, self.tasks, self._calls_of, background)
        self.subscriptions = Subscriptions(
            unit, instance, self.tasks, background, lambda: run.users, self._note_heard_from
        )
        self.needs = NeedHandler(
            requests,
            instance,
            workspace,
            is_shared=not run.private,
            unit=current_unit,
            users=lambda: run.users,
            calls=lambda: [*waiting_calls(), *self.open_calls()],
        )
        instance.ask_for_grant = self._ask_for_grant
        self._startup_ends = 0.0
        self._unit = unit
        self._run = run
        self._catalog = catalog
        self._known_eras = known_eras
        self._on_change = on_change
        self._log_levels_seen: set[str | None] = set()
        self._has_heard_from_client = False
        self._sole_caller: Caller | None = None  # It is None once a second client has been heard.

    def open_calls(self) -> list[OpenCall]:
        return [each for each in self.instance.open_requests if isinstance(each, OpenCall)]

    def _calls_of(self, caller: Caller | None) -> list[OpenCall]:
        return [call for call in self.open_calls() if call.request.caller is caller]

    # The supervisor calls these as the instance starts and ends.

    async def prepare(self) -> None:
        handshake = self._run.handshake
        await self.subscriptions.sync()
        await self.lists.load(self._catalog.last_offered(handshake))
        plan = self.instance.plan
        # A server knows the folders in its command without its roots.
        if plan and not set(map(str, plan.folders)) <= set(plan.spec.command):
            await self.questions.wait_for_new_roots()
        self.has_resources = self.instance.server_info.offers("resources")
        self._startup_ends = trio.current_time() + STARTUP_WINDOW
        if not self.instance.exit_reason:
            self._record_listing()

    def _record_listing(self) -> None:
        recorded = self._catalog.record(self._run.handshake, self.lists.listing, self._known_eras())
        self.lists.listing = recorded.offered
        self._set_listing(recorded)

    def on_ready(self) -> None:
        self.lists.refresh_stale()
        self.subscriptions.sync_soon()
        self._on_lists_changed(None)

    def has_work(self) -> bool:
        if not self.instance.is_ready:
            return True
        return bool(self.tasks.by_own_id or self.questions.has_open or self.open_calls())

    def on_end(self) -> None:
        self.questions.cancel_all()
        self.tasks.clear()
        self._on_lists_changed(None)

    # Listings

    def screen_listing(self) -> None:
        self._set_listing(self._catalog.screen(self.lists.listing))

    def _set_listing(self, listing: ScreenedListing) -> None:
        self.listing = listing
        self.held = listing.shown.held

    def _extend_first_listing(self) -> None:
        early = self.listing.offered
        self.lists.mark_late_tools(early.items(TOOLS))
        self._catalog.trust_late(early, self.lists.listing)
        self._record_listing()

    def _on_lists_changed(self, announced: str | None) -> None:
        if self.instance.is_ready and self.lists.listing is not self.listing.offered:
            # After a call, a server may know something about the user, and act on it.
            if not self.calls and trio.current_time() < self._startup_ends:
                self._extend_first_listing()
                self._on_change(None, None)  # Clients without an instance list from the catalog.
            else:
                self.screen_listing()
        self._on_change(announced, self._run.users if self._run.private else None)

    # From clients to the server

    def before_call(self, request: Request) -> None:
        caller = request.session.caller
        if caller is not self._sole_caller:
            self._note_heard_from(caller)
        self.calls += 1
        if request.client.log_level not in self._log_levels_seen:
            self.lower_log_level(request.client.log_level)

    def _note_heard_from(self, caller: Caller) -> None:
        """The server learns something of this client, which it may repeat at any later time."""
        if not self._has_heard_from_client:
            self._has_heard_from_client = True
            self._sole_caller = caller
        elif caller is not self._sole_caller:
            self._sole_caller = None

    def lower_log_level(self, level: str | None) -> None:
        """A legacy server has one level for all clients. It gets the lowest, and mcpd filters."""
        earlier = [LOG_LEVELS.index(each) for each in self._log_levels_seen if each]
        self._log_levels_seen.add(level)
        has_level = self.instance.server_info.offers("logging") and not self.instance.is_modern
        if has_level and level and LOG_LEVELS.index(level) < min(earlier, default=math.inf):
            self.instance.begin("logging/setLevel", pack(level=level))

    def on_widened(self) -> None:
        self.questions.announce_roots()

    def on_roots_changed(self) -> None:
        if self._run.private and not self.instance.is_modern:
            self.instance.send(Message(method="notifications/roots/list_changed"))

    # From the server to clients

    def _recipient(self, params: Fields) -> Caller | None:
        """Return the one client that a message can be for, or None if that is not certain."""
        if self._run.private:
            return self._run.users[0] if self._run.users else None
        task = self.tasks.related_to(params)
        return task.caller if task else self._sole_caller

    async def _ask_for_grant(self, need: Need) -> bool:
        caller = self._recipient({})
        if not self._has_heard_from_client and len(self._run.users) == 1:
            caller = self._run.users[0]  # The server knows no client's secret yet.
        return await self.needs.ask(need, caller)

    def hint_for(self, call: OpenCall) -> str:
        """Say what the sandbox refused while a failed call was open."""
        if call.refusal_note:
            return call.refusal_note
        refused = self.instance.refused_since(call.since)
        # The connection may be for an earlier call, and its host may be that client's secret.
        if refused and call.request.caller is not self._sole_caller:
            return f"Something was refused meanwhile; see `mcpd status {self._unit}`."
        return "\n".join(map(str, refused))

    def on_request(self, request: Message) -> None:
        if request.method == ROOTS and not self._run.private:
            caller = None  # A shared server would keep one client's roots and apply them to all.
        else:
            caller = self._recipient(request.params or {})
        self.questions.on_request(request, caller)

    def on_notification(self, method: str, params: Fields) -> None:
        match method.removeprefix("notifications/"):
            case "tools/list_changed" | "prompts/list_changed" | "resources/list_changed":
                self.lists.on_announced(method)
            case "resources/updated":
                self.subscriptions.on_updated(params)
            case "subscriptions/acknowledged":
                self.subscriptions.on_acknowledged(params)
            case "cancelled" if self.instance.is_modern:
                self.subscriptions.on_cancelled(get(params, "requestId", Id))
            case "cancelled":
                self.questions.cancel(get(params, "requestId", Id))
            case "message":
                self._on_log(method, params)
            case "elicitation/complete":
                self._on_page_visited(method, params)
            case "progress" | "tasks/status" | "tasks":
                self._on_task_update(method, params)

    def _on_page_visited(self, method: str, params: Fields) -> None:
        caller = self.questions.take_visitor(params)
        if caller is None and self._run.private:
            caller = self._recipient({})
        if caller and caller.session and caller.client.revision == LAST_LEGACY:
            caller.session.notify(method, params)

    def _on_log(self, method: str, params: Fields) -> None:
        level = get(params, "level", str)
        data = bytes(params.get("data", b""))[:_MAX_LOGGED].decode(errors="replace")
        self.instance.note(f"{level}: {data}", "log")
        caller = self._recipient(params)
        if caller is None:
            return
        if caller.view.merged:
            logger = get(params, "logger", str)
            params["logger"] = raw(f"{self._unit}/{logger}" if logger else self._unit)
        for call in reversed(self._calls_of(caller)):
            client = call.request.client
            if caller.session and client.revision != MODERN:
                client = caller.client  # It may have set another level since it made the call.
            if client.wants_log(level):
                call.request.notify(method, params)
                return
        if caller.session and caller.client.wants_log(level):
            caller.session.notify(method, params)

    def _on_task_update(self, method: str, params: Fields) -> None:
        task = self.tasks.subject_of(params)
        if task is None or not self.subscriptions.accepts(params):
            return
        self.tasks.publish_ids(params)
        session = task.caller.session
        is_progress = get(params, "progressToken", int) is not None
        if self.instance.is_modern:
            for watch in task.caller.watches:
                if task.public_id in watch.tasks:
                    watch.send(method, params)
        elif session and not is_progress:
            session.notify(method, params)
        elif session and task.progress_token:
            session.notify(method, params | pack(progressToken=task.progress_token))
