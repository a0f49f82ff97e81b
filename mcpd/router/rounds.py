"""Rounds of input: a server has ended a request by asking, and wants it again with the answers."""

from __future__ import annotations

from typing import TYPE_CHECKING

import trio

from mcpd.protocol.capabilities import ELICIT, ROOTS
from mcpd.protocol.messages import Fields, RpcError, get, pack, raw
from mcpd.protocol.revisions import MODERN, declares
from mcpd.router import admission, consent, questions, roots

if TYPE_CHECKING:
    from mcpd.router.call import Call
    from mcpd.router.upstream import Upstream

MAX_ROUNDS = 100

Asked = dict[str, Fields]


def on_input_required(call: Call, upstream: Upstream, result: Fields) -> None:
    """A modern host runs the rounds itself. mcpd runs them for a legacy one, and answers roots."""
    client = call.request.client
    asked = get(result, "inputRequests", Asked) or {}
    ours = asked
    if client.revision == MODERN:
        has_roots = declares(client.capabilities, "roots")
        ours = {k: q for k, q in asked.items() if get(q, "method", str) == ROOTS and not has_roots}
        if not ours or len(ours) < len(asked):
            # The server asks again for whatever is missing, so mcpd's share can wait till then.
            pass_on(result, {key: asked[key] for key in asked if key not in ours}, call, upstream)
            consent.carry_over(call, result)
            call.request.answer(result, "asked")
            return
    call.meanwhile(_answer_and_retry, call, upstream, ours, result)


def pass_on(result: Fields, asked: Asked, call: Call, upstream: Upstream) -> None:
    """Put questions into a result for a modern host."""
    for question in asked.values():
        if params := get(question, "params", Fields):
            method = get(question, "method", str) or ""
            questions.label(method, params, call.request.caller, upstream)
            question["params"] = raw(params)
    if asked:
        result["inputRequests"] = raw(asked)


async def _answer_and_retry(call: Call, upstream: Upstream, asked: Asked, result: Fields) -> None:
    if not _may_go_on(call):
        return
    if not asked:
        await trio.sleep(min(0.05 * call.rounds, 1))  # the server is only being polled
    earlier = get(call.request.params, "inputResponses", Asked) or {}
    answers = dict(earlier)
    for key, question in asked.items():
        method, params = get(question, "method", str) or "", get(question, "params", Fields) or {}
        try:
            answers[key] = await questions.ask(upstream, call.request.caller, call, method, params)
        except RpcError as error:
            call.on_failure(f"it asked a question that got no answer: {error}")
            return
    call.params.pop("requestState", None)
    call.params |= pack(inputResponses=answers, requestState=result.get("requestState"))
    admission.readmit(call)


async def elicit_urls(call: Call, upstream: Upstream, elicitations: list[Fields]) -> None:
    """Error -32042 refused the call until pages are visited. The host's retry makes it again."""
    if not _may_go_on(call):
        return
    for params in elicitations:
        try:
            answer = await questions.ask(upstream, call.request.caller, call, ELICIT, params)
        except RpcError as error:
            call.on_failure(f"it needs {get(params, 'url', str)} to be visited, but {error}")
            return
        if get(answer, "action", str) != "accept":
            call.request.fail(
                f"{call.backend.name} needs a page to be visited, which was declined."
            )
            return
    admission.readmit(call)


def _may_go_on(call: Call) -> bool:
    call.rounds += 1
    if call.rounds > MAX_ROUNDS:
        call.on_failure(f"it asked for input over {MAX_ROUNDS} times")
    return call.rounds <= MAX_ROUNDS


def narrow_roots(params: Fields, upstream: Upstream) -> None:
    """A modern host's own answers to `roots/list` must not name what the sandbox hides."""
    answers = get(params, "inputResponses", Fields) or {}
    for key in answers:
        if "roots" in (answer := get(answers, key, Fields) or {}):
            answers[key] = raw(roots.visible(answer, upstream.instance.plan))
            params["inputResponses"] = raw(answers)
