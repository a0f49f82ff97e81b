"""Takes one server's questions to clients, and the answers back."""

import contextlib
from collections.abc import Callable

import trio

from mcpd.protocol.capabilities import ELICIT, ROOTS, SAMPLE
from mcpd.protocol.messages import UNAVAILABLE, Fields, Id, Message, RpcError, get, raw
from mcpd.protocol.translate import downgrade_answer
from mcpd.router.background import Background
from mcpd.router.caller import Caller
from mcpd.router.open_call import INTERACTIVE_METHODS, OpenCall
from mcpd.router.questions import delivery, roots
from mcpd.router.questions.elicitation import looks_like_ours
from mcpd.router.tasks import TaskTable
from mcpd.supervisor.instance import Instance

MAX_QUESTIONS = 256
_ROOTS_TIMEOUT = 5  # No person is involved, and some clients never answer.
_NEW_ROOTS_TIMEOUT = 1
_NEW_ROOTS_DELAY = 0.1  # A server checks new roots on the disk, and never says when it is done.


class QuestionRelay:
    """It owns the table of an instance's open questions. `calls_of` gives a client's open calls."""

    def __init__(
        self,
        unit: str,
        instance: Instance,
        tasks: TaskTable,
        calls_of: Callable[[Caller | None], list[OpenCall]],
        background: Background,
    ) -> None:
        self._unit = unit
        self._instance = instance
        self._tasks = tasks
        self._calls_of = calls_of
        self._background = background
        self._open: dict[object, trio.CancelScope] = {}
        self._uses_roots = False
        self._has_new_roots = False  # The server may not have put them to use yet.
        self._roots_told = trio.Event()
        self._page_visitors: dict[str, Caller] = {}  # The key is an elicitationId.

    @property
    def has_open(self) -> bool:
        return bool(self._open)

    def on_request(self, request: Message, caller: Caller | None) -> None:
        """Answer a question that the server has sent as a request."""
        if len(self._open) >= MAX_QUESTIONS or request.id in self._open:
            error = RpcError(UNAVAILABLE, "too many questions are open, or this id is in use")
            self._instance.send(Message(request.id, error=error.fields()))
            return
        scope = trio.CancelScope()
        self._open[request.id] = scope
        if request.method == ROOTS:
            self._uses_roots = True
            self._has_new_roots = True
        self._background.spawn(self._answer, request, caller, scope)

    async def _answer(
        self, request: Message, caller: Caller | None, scope: trio.CancelScope
    ) -> None:
        params = request.params or {}
        calls = self._calls_of(caller)
        self._note_visitor(params, caller)
        try:
            with scope, self._instance.holding(calls):
                answer = await self.ask(caller, _carrier(calls), request.method or "", params)
                self._instance.send(Message(request.id, result=answer))
        except RpcError as error:
            self._instance.note(f"its question got an error: {error}")
            self._instance.send(Message(request.id, error=error.fields()))
        finally:
            del self._open[request.id]

    def announce_roots(self) -> None:
        """Tell a legacy server that has asked for its roots that it has more of them."""
        if self._uses_roots and not self._instance.is_modern:
            self._has_new_roots = True
            self._roots_told = trio.Event()
            self._instance.send(Message(method="notifications/roots/list_changed"))

    async def wait_for_new_roots(self) -> None:
        """Wait until a server that refuses paths outside its roots has taken the latest."""
        if self._has_new_roots:
            with trio.move_on_after(_NEW_ROOTS_TIMEOUT):
                await self._roots_told.wait()
            await trio.sleep(_NEW_ROOTS_DELAY)
            self._has_new_roots = False

    def cancel(self, ident: Id | None) -> None:
        if ident in self._open:
            self._open[ident].cancel()

    def cancel_all(self) -> None:
        for scope in self._open.values():
            scope.cancel()

    def _note_visitor(self, params: Fields, caller: Caller | None) -> None:
        elicitation = get(params, "elicitationId", str)
        if caller and elicitation:
            self._page_visitors[elicitation] = caller
            if len(self._page_visitors) > MAX_QUESTIONS:
                del self._page_visitors[next(iter(self._page_visitors))]

    def take_visitor(self, params: Fields) -> Caller | None:
        """Return the client that was sent to the page of a URL elicitation, and forget it."""
        return self._page_visitors.pop(get(params, "elicitationId", str) or "", None)

    async def ask(
        self, caller: Caller | None, call: OpenCall | None, method: str, params: Fields
    ) -> Fields:
        """Return the client's answer as the server may see it. Raises RpcError.

        `caller` is None if it is not certain which client the question is for.
        """
        if method == ROOTS:
            answer: Fields = {}
            with contextlib.suppress(RpcError), trio.move_on_after(_ROOTS_TIMEOUT):
                answer = await self._deliver(caller, call, method, params)
            self._roots_told.set()
            return roots.visible(answer, self._instance.plan)
        answer = await self._deliver(caller, call, method, params)
        downgrade_answer(method, answer, self._instance.server_info.revision)
        return answer

    async def _deliver(
        self, caller: Caller | None, call: OpenCall | None, method: str, params: Fields
    ) -> Fields:
        if caller is None:
            raise delivery.cannot_ask(method, "mcpd cannot tell which client this question is for")
        self.label(method, params, caller)
        return await delivery.ask_client(caller, call, method, params)

    def label(self, method: str, params: Fields, caller: Caller) -> None:
        """Name the unit wherever its question could be taken for mcpd's or another unit's."""
        if self._tasks.by_own_id:
            self._tasks.publish_ids(params)
        is_merged = caller.view.merged
        is_ambiguous = is_merged or caller.is_asked_by_mcpd or looks_like_ours(params)
        if method == ELICIT and is_ambiguous:
            params["message"] = raw(f"[{self._unit}] {get(params, 'message', str) or ''}")
        if not is_merged or method == ROOTS:
            return
        meta = get(params, "_meta", Fields) or {}
        meta["mcpd/unit"] = raw(self._unit)
        params["_meta"] = raw(meta)
        if method == SAMPLE and "includeContext" in params:
            params["includeContext"] = raw("none")  # To the client, "thisServer" is every unit.


def _carrier(calls: list[OpenCall]) -> OpenCall | None:
    """Choose the call that a question travels with. The latest that is not suspended is best."""
    able = [call for call in calls if call.request.method in (*INTERACTIVE_METHODS, "tasks/result")]
    candidates = [call for call in able if not call.is_suspended] or able
    return candidates[-1] if candidates else None
