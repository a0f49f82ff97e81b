"""The last step of a call: send it to a server, and turn the reply into the client's answer.

1. An ordinary call is an entry in its instance's table of pending requests, and has no task.
2. A call that must ask someone goes on in a task. That task ends if the client cancels.
3. mcpd sends a call again only if the server has asked for that, or has certainly not got it. The
   call then goes back to admission.py first.
4. Every failure says whether the call may have taken effect.
"""

from collections.abc import Awaitable, Callable
from typing import TypeVarTuple

import trio
from msgspec import Raw

from mcpd.base.errors import McpdError
from mcpd.catalog.listing import ListKind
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
from mcpd.router.conversation import Conversation
from mcpd.router.index import Route
from mcpd.router.open_call import INTERACTIVE_METHODS, OpenCall
from mcpd.router.questions import input_required, roots
from mcpd.router.questions.consent import Consents
from mcpd.router.questions.suspension import SuspendedCall
from mcpd.router.session import Request
from mcpd.router.units.upstream import Upstream
from mcpd.supervisor.instance import MAX_UNREAD

_TRUE = raw(True)
_NO_CONSENTS: Consents = frozenset()

Arguments = TypeVarTuple("Arguments")


class Call(OpenCall):
    """`kind` is the list that the route comes from, and `params` are those for the server."""

    __slots__ = (
        "_readmit",
        "_rounds",
        "_suspension",
        "_task",
        "_upstream",
        "_upstream_id",
        "are_paths_checked",
        "backend",
        "consents",
        "conversation",
        "is_counted",
        "kind",
        "params",
        "route",
    )

    def __init__(
        self,
        conversation: Conversation,
        request: Request,
        kind: ListKind,
        route: Route,
        params: Fields,
        readmit: Callable[["Call"], None],
    ) -> None:
        self.conversation = conversation
        self.request = request
        self.kind = kind
        self.route = route
        self.backend = route.backend
        self.params = params
        self.refusal_note = ""
        self.consents = _NO_CONSENTS
        self.are_paths_checked = False
        self.is_counted = False  # It is counted against the unit's rate only once.
        self._readmit = readmit
        self._upstream: Upstream | None = None
        self._upstream_id = 0
        self._rounds = 0
        self._suspension: SuspendedCall | None = None
        self._task: trio.CancelScope | None = None
        request.on_cancel = self._cancel

    @property
    def name(self) -> str:
        return self.route.name

    # The ordinary way

    def send(self, upstream: Upstream) -> None:
        request, instance = self.request, upstream.instance
        if instance.outbox.backlog > MAX_UNREAD:
            request.fail_unsent(self.backend.name, "it has not read the calls before this one.")
            return
        meta = request.meta
        if instance.is_modern:
            client = request.client
            capabilities = self.backend.capabilities_for(request.caller, client, modern_server=True)
            meta = (meta or {}) | envelope(
                capabilities, client.info, client.level_for_modern_server()
            )
            if "inputResponses" in self.params:
                roots.narrow_answers(self.params, instance.plan)
        if self.backend.unit.audit.arguments:
            request.record_arguments(instance.redact)
        upstream.before_call(request)
        self._upstream = upstream
        self._upstream_id = instance.request(request.method, self.params, meta, self)

    def on_progress(self, params: Fields) -> None:
        token = self._progress_token()
        if token:
            self.request.notify("notifications/progress", params | {"progressToken": token})

    def _progress_token(self) -> Raw | None:
        return (self.request.meta or {}).get("progressToken")

    def on_reply(self, reply: Message) -> None:
        upstream, result = self._upstream, reply.result
        assert upstream
        if result is None:
            self._on_error(upstream, reply.error or {})
        elif "resultType" in result and result["resultType"] != COMPLETE:
            self._on_incomplete_result(upstream, result)
        elif "task" in result and "task" in self.params:
            self._on_legacy_task(upstream, result)
        else:
            if upstream.tasks.by_own_id:
                self._translate_task_state(upstream, result)
            is_error = result.get("isError") == _TRUE
            if is_error:
                self._add_hint(upstream, result)
            elif self.refusal_note and self.request.method == "tools/call":
                _append_text(result, self.refusal_note)
            self._translate_result(upstream, result)
            self.request.answer(result, "error" if is_error else "ok")

    def _translate_result(self, upstream: Upstream, result: Fields) -> None:
        request = self.request
        if upstream.has_resources and self.conversation.index.merged:
            conversation = self.conversation
            conversation.uris.publish(result, request.method, conversation.index, self.backend)
        downgrade_result(result, request.method, request.client.revision)

    # Failures

    def _cancel(self, reason: str | None) -> None:
        if self._task:
            self._task.cancel()
        if self._upstream:
            self._upstream.instance.cancel(self._upstream_id, reason)

    def _add_hint(self, upstream: Upstream, result: Fields) -> None:
        blocks = get(result, "content", list[Fields]) or []
        upstream.instance.diagnose("\n".join(get(block, "text", str) or "" for block in blocks))
        hint = upstream.hint_for(self)
        if hint:
            _append_text(result, hint)

    def _on_error(self, upstream: Upstream, error: Fields) -> None:
        request = self.request
        revision = request.client.revision
        # Only one revision has this error, so mcpd handles it for clients of the others.
        if get(error, "code", int) == URL_ELICITATION_REQUIRED and revision != LAST_LEGACY:
            pages = get(get(error, "data", Fields), "elicitations", list[Fields])
            if pages and request.method in INTERACTIVE_METHODS:
                self.continue_in_task(self._visit_and_retry, upstream, pages)
                return
        translate_error(error, request.method, upstream.instance.server_info.revision, revision)
        message = get(error, "message", str) or ""
        upstream.instance.diagnose(message)
        hint = upstream.hint_for(self)
        if hint:
            error["message"] = raw(f"{message}\nmcpd: {hint}")
        request.finish(Message(request.id, error=error), "error")

    def on_failure(self, cause: str) -> None:
        unit, method = self.backend.name, self.request.method
        sentences = [f"{unit} did not complete {method}: {cause}."]
        if method == "tools/call":
            sentences.append("The call may have taken effect, and mcpd has not repeated it.")
        sentences.append(f"See `mcpd logs {unit}`.")
        hint = self._upstream.hint_for(self) if self._upstream else ""
        if hint:
            sentences.append(hint)
        self.request.fail(" ".join(sentences))

    @property
    def _was_partly_sent(self) -> bool:
        return self._rounds > 0 or "taskId" in self.params

    def refuse(self, cause: str) -> None:
        if self._was_partly_sent:
            effect = "An earlier round of the request was sent, and may have taken effect."
            self.request.fail(f"{cause} {effect}", "refused")
        else:
            self.request.refuse(cause)

    def on_unsent(self, cause: str) -> None:
        if self._was_partly_sent:
            self.on_failure(cause)
        else:
            self.request.fail_unsent(self.backend.name, f"{cause}.")

    def on_returned(self, cause: str) -> None:
        if self._was_partly_sent:
            self.on_failure(cause)
        else:
            self._upstream = None
            self._readmit(self)

    # Questions

    def continue_in_task(
        self, work: Callable[[*Arguments], Awaitable[None]], *arguments: *Arguments
    ) -> None:
        scope = trio.CancelScope()
        self._task = scope

        async def run() -> None:
            with scope:
                await work(*arguments)

        self.conversation.background.spawn(run, request=self.request)

    @property
    def is_suspended(self) -> bool:
        return self._suspension is not None and self._suspension.state is not None

    async def ask_in_result(self, method: str, params: Fields) -> Fields:
        if self._suspension is None:
            self._suspension = self.conversation.suspended_calls.prepare(self)
        return await self._suspension.ask(method, params)

    def serve(self, request: Request) -> None:
        self.request = request
        request.on_cancel = self._cancel

    def _on_incomplete_result(self, upstream: Upstream, result: Fields) -> None:
        result_type = get(result, "resultType", str)
        if result_type == "input_required" and self.request.method in INTERACTIVE_METHODS:
            self._on_input_required(upstream, result)
        elif result_type == "task" and self.request.client.revision == MODERN:
            self._add_task(upstream, result)
            self.request.answer(result)
        else:
            self.on_failure(f"it answered with the unexpected resultType {result_type!r}")

    def _on_input_required(self, upstream: Upstream, result: Fields) -> None:
        request = self.request
        questions = input_required.questions_in(result)
        for_client = input_required.left_to_client(questions, request.client)
        if for_client is None:
            self.continue_in_task(self._answer_and_retry, upstream, result)
            return
        input_required.hand_over(result, for_client, request.caller, upstream.questions)
        self.conversation.continuations.expect(
            self.backend.name, request.method, self.params, result, self.consents
        )
        request.answer(result, "asked")

    async def _answer_and_retry(self, upstream: Upstream, result: Fields) -> None:
        questions = input_required.questions_in(result)
        try:
            self._count_round()
            if not questions:  # The server only wants to be polled.
                await trio.sleep(min(0.05 * self._rounds, 1))
            answers = await input_required.collect_answers(self, questions, upstream.questions)
        except McpdError as error:
            self.on_failure(error.cause)
            return
        self.params.pop("requestState", None)
        self.params |= pack(inputResponses=answers, requestState=result.get("requestState"))
        self._readmit(self)

    async def _visit_and_retry(self, upstream: Upstream, pages: list[Fields]) -> None:
        try:
            self._count_round()
            has_agreed = await input_required.visit_pages(self, pages, upstream.questions)
        except McpdError as error:
            self.on_failure(error.cause)
            return
        if has_agreed:
            self._readmit(self)
        else:
            unit = self.backend.name
            self.request.fail(f"{unit} needs a page to be visited, which was declined.")

    def _count_round(self) -> None:
        self._rounds += 1
        if self._rounds > input_required.MAX_ROUNDS:
            raise McpdError(f"it asked for input over {input_required.MAX_ROUNDS} times")

    # MCP tasks

    def _on_legacy_task(self, upstream: Upstream, result: Fields) -> None:
        task = get(result, "task", Fields) or {}
        if "task" in self.request.params:
            self._add_task(upstream, task)
            upstream.tasks.publish_ids(result)
            self.request.answer(result | {"task": raw(task)})
        else:
            # The tool runs only as a task, and the client did not ask for one. So mcpd waits.
            self.params = pack(taskId=task.get("taskId"))
            self._upstream_id = upstream.instance.request("tasks/result", self.params, None, self)

    def _add_task(self, upstream: Upstream, task: Fields) -> None:
        own_id = get(task, "taskId", str)
        if own_id:
            caller = self.conversation.caller
            upstream.tasks.add(own_id, caller, self._upstream_id, self._progress_token())
            upstream.tasks.publish_ids(task)

    def _translate_task_state(self, upstream: Upstream, state: Fields) -> None:
        upstream.tasks.publish_ids(state)
        if self.request.method != "tasks/get":
            return
        questions = input_required.questions_in(state)
        input_required.hand_over(state, questions, self.request.caller, upstream.questions)
        result = get(state, "result", Fields)
        if result:
            self._translate_result(upstream, result)
            state["result"] = raw(result)


def _append_text(result: Fields, text: str) -> None:
    blocks = get(result, "content", list[Fields]) or []
    result["content"] = raw([*blocks, text_block(f"mcpd: {text}")])
