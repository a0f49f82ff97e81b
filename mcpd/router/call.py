"""A host's request on its way through a server. An ordinary one needs no task of its own."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, TypeVarTuple

import trio

from mcpd.catalog import listing
from mcpd.policy.pins import Key, Kind
from mcpd.protocol.messages import (
    URL_ELICITATION_REQUIRED,
    Fields,
    Message,
    get,
    pack,
    raw,
    text_block,
)
from mcpd.protocol.revisions import LAST_LEGACY, MODERN, envelope
from mcpd.protocol.translate import COMPLETE, downgrade_result, translate_error
from mcpd.router import admission, rounds, tasks, uris
from mcpd.router.session import Request
from mcpd.supervisor.instance import MAX_UNREAD
from mcpd.supervisor.pending import PendingRequest

if TYPE_CHECKING:
    from mcpd.router.consent import Ground
    from mcpd.router.index import Route
    from mcpd.router.parking import SuspendedCall
    from mcpd.router.upstream import Upstream

INTERACTIVE = ("tools/call", "prompts/get", "resources/read")  # may end in a question

_TRUE = raw(True)
_NOTHING: frozenset[Ground] = frozenset()

Arguments = TypeVarTuple("Arguments")


def not_sent(unit: str, cause: str) -> str:
    return f"{unit} is not available: {cause} The request was not sent, so it had no effect."


class Call(PendingRequest):
    __slots__ = (
        "_detour",
        "agreed",
        "backend",
        "is_counted",
        "kind",
        "params",
        "parking",
        "request",
        "rounds",
        "route",
        "upstream",
        "upstream_id",
    )

    may_ask = True

    def __init__(self, request: Request, route: Route, kind: listing.Kind, params: Fields) -> None:
        """`kind` is the list that the route comes from. `params` are those for the server."""
        self.route = route
        self.kind = kind
        self.backend = route.backend
        self.params = params
        self.request = request
        self.upstream: Upstream | None = None
        self.upstream_id = self.rounds = 0
        self.agreed = _NOTHING
        self.is_counted = False  # against the rate
        self.parking: SuspendedCall | None = None
        self._detour: trio.CancelScope | None = None
        request.on_cancel = self._cancel

    def serve(self, request: Request) -> None:
        """Answer `request` in place of the one that began the call."""
        self.request = request
        request.on_cancel = self._cancel

    def send(self, upstream: Upstream) -> None:
        request, instance = self.request, upstream.instance
        client, meta = request.client, request.meta
        if instance.outbox.backlog > MAX_UNREAD:
            request.fail(not_sent(self.backend.name, "it has not read the calls before this one."))
            return
        if upstream.held and "name" in self.params and (key := self._pin_key()) in upstream.held:
            self.refuse(key.held_in(self.backend.name))
            return
        if instance.is_modern:
            capabilities = self.backend.declared(request.caller, client, modern_server=True)
            meta = (meta or {}) | envelope(capabilities, client.info, client.log_level)
            if "inputResponses" in self.params:
                rounds.narrow_roots(self.params, upstream)
        if self.backend.unit.audit.arguments:
            request.record_arguments(instance.redact)
        upstream.before_call(request)
        self.upstream = upstream
        self.upstream_id = instance.request(request.method, self.params, meta, self)

    def _pin_key(self) -> Key:
        kind: Kind = "prompt" if self.request.method == "prompts/get" else "tool"
        return Key(kind, get(self.params, "name", str) or "")

    def meanwhile(
        self, work: Callable[[*Arguments], Awaitable[None]], *arguments: *Arguments
    ) -> None:
        """Carry on in a task, which ends if the host cancels."""
        self._detour = scope = trio.CancelScope()

        async def detour() -> None:
            with scope:
                await work(*arguments)

        self.backend.spawn(detour, request=self.request)

    def _cancel(self, reason: str | None) -> None:
        if self._detour:
            self._detour.cancel()
        if self.upstream:
            self.upstream.instance.cancel(self.upstream_id, reason)

    def on_progress(self, params: Fields) -> None:
        if token := (self.request.meta or {}).get("progressToken"):
            self.request.notify("notifications/progress", params | {"progressToken": token})

    def on_failure(self, cause: str) -> None:
        name = self.backend.name
        hint = self.upstream.hint_for(self) if self.upstream else ""
        effect = " The call may have taken effect, and mcpd has not repeated it."
        self.request.fail(
            f"{name} did not complete {self.request.method}: {cause}."
            f"{effect if self.request.method == 'tools/call' else ''} See `mcpd logs {name}`."
            + (hint and f" {hint}")
        )

    @property
    def _has_begun(self) -> bool:
        """An earlier part of it was sent."""
        return bool(self.rounds) or "taskId" in self.params

    def refuse(self, cause: str) -> None:
        if self._has_begun:
            effect = "An earlier round of the request was sent, and may have taken effect."
            self.request.fail(f"{cause} {effect}", "refused")
        else:
            self.request.refuse(cause)

    def on_unsent(self, cause: str) -> None:
        if self._has_begun:
            self.on_failure(cause)
        else:
            self.request.fail(not_sent(self.backend.name, f"{cause}."))

    def on_returned(self, cause: str) -> None:
        if self._has_begun:
            self.on_failure(cause)
        else:
            self.upstream = None
            admission.readmit(self)

    def on_reply(self, reply: Message) -> None:
        upstream, request, result = self.upstream, self.request, reply.result
        assert upstream
        if result is None:
            self._on_error(upstream, reply.error or {})
        elif "resultType" in result and result["resultType"] != COMPLETE:
            self._on_other_type(upstream, result)
        elif "task" in result and "task" in self.params:
            self._on_legacy_task(upstream, result)
        else:
            if upstream.tasks:
                self._expose_task_state(upstream, result)
            if is_error := result.get("isError") == _TRUE:
                self._add_hint(upstream, result)
            self._expose(upstream, result)
            request.answer(result, "error" if is_error else "ok")

    def _add_hint(self, upstream: Upstream, result: Fields) -> None:
        blocks = get(result, "content", list[Fields]) or []
        upstream.instance.diagnose("\n".join(get(block, "text", str) or "" for block in blocks))
        if hint := upstream.hint_for(self):
            result["content"] = raw([*blocks, text_block(f"mcpd: {hint}")])

    def _expose(self, upstream: Upstream, result: Fields) -> None:
        request = self.request
        if upstream.has_resources and request.session.caller.view.merged:
            uris.expose_links(result, request.method, request.caller, self.backend)
        downgrade_result(result, request.method, request.client.revision)

    def _expose_task_state(self, upstream: Upstream, state: Fields) -> None:
        tasks.publish_ids(state, upstream)
        if self.request.method != "tasks/get":
            return
        rounds.pass_on(state, get(state, "inputRequests", rounds.Asked) or {}, self, upstream)
        if outcome := get(state, "result", Fields):
            self._expose(upstream, outcome)
            state["result"] = raw(outcome)

    def _on_other_type(self, upstream: Upstream, result: Fields) -> None:
        kind = get(result, "resultType", str)
        if kind == "input_required" and self.request.method in INTERACTIVE:
            rounds.on_input_required(self, upstream, result)
        elif kind == "task" and self.request.client.revision == MODERN:
            self._register_task(upstream, result)
            self.request.answer(result)
        else:
            self.on_failure(f"it answered with the unexpected resultType {kind!r}")

    def _on_legacy_task(self, upstream: Upstream, result: Fields) -> None:
        task = get(result, "task", Fields) or {}
        if "task" in self.request.params:
            self._register_task(upstream, task)
            tasks.publish_ids(result, upstream)
            self.request.answer(result | {"task": raw(task)})
        else:  # the tool runs only as a task and the host did not ask for one, so wait for it here
            self.params = pack(taskId=task.get("taskId"))
            self.upstream_id = upstream.instance.request("tasks/result", self.params, None, self)

    def _register_task(self, upstream: Upstream, task: Fields) -> None:
        if own_id := get(task, "taskId", str):
            token = (self.request.meta or {}).get("progressToken")
            tasks.register(
                tasks.Task(upstream, own_id, self.request.caller, self.upstream_id, token)
            )
            tasks.publish_ids(task, upstream)

    def _on_error(self, upstream: Upstream, error: Fields) -> None:
        request = self.request
        host, server = request.client.revision, upstream.instance.server_info.revision
        if get(error, "code", int) == URL_ELICITATION_REQUIRED and host != LAST_LEGACY:
            pages = get(get(error, "data", Fields), "elicitations", list[Fields])
            if pages and request.method in INTERACTIVE:
                self.meanwhile(rounds.elicit_urls, self, upstream, pages)
                return
        translate_error(error, request.method, server, host)
        upstream.instance.diagnose(said := get(error, "message", str) or "")
        if hint := upstream.hint_for(self):
            error["message"] = raw(f"{said}\nmcpd: {hint}")
        request.finish(Message(request.id, error=error), "error")
