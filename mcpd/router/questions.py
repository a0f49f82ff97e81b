"""Puts a server's question (elicitation, sampling or roots) to a host of either era."""

from __future__ import annotations

import contextlib
from typing import TYPE_CHECKING

import trio

from mcpd.protocol.capabilities import ELICIT, ROOTS, SAMPLE, lacking
from mcpd.protocol.messages import METHOD_NOT_FOUND, Fields, RpcError, get, pack, raw
from mcpd.protocol.revisions import MODERN
from mcpd.protocol.translate import UntranslatableError, downgrade_answer, translate_question
from mcpd.router import roots, tasks
from mcpd.router.caller import Caller
from mcpd.router.parking import SuspendedCall

if TYPE_CHECKING:
    from mcpd.router.call import Call
    from mcpd.router.upstream import Upstream

_ROOTS_PATIENCE = 5  # no person is involved, and some hosts never answer


async def ask(
    upstream: Upstream, caller: Caller | None, call: Call | None, method: str, params: Fields
) -> Fields:
    """The host's answer. With no `caller`, it is uncertain who to ask. Raises RpcError."""
    if method == ROOTS:
        answer: Fields = {}
        with contextlib.suppress(RpcError), trio.move_on_after(_ROOTS_PATIENCE):
            answer = await _deliver(upstream, caller, call, method, params)
        return roots.visible(answer, upstream.instance.plan)
    answer = await _deliver(upstream, caller, call, method, params)
    downgrade_answer(method, answer, upstream.instance.server_info.revision)
    return answer


async def _deliver(
    upstream: Upstream, caller: Caller | None, call: Call | None, method: str, params: Fields
) -> Fields:
    if caller is None:
        raise _cannot(method, "mcpd cannot tell which host this question is for")
    label(method, params, caller, upstream)
    return await put(caller, call, method, params)


async def put(caller: Caller, call: Call | None, method: str, params: Fields) -> Fields:
    """The host's answer, to a server or to mcpd itself. Raises RpcError."""
    client = call.request.client if call else caller.client
    if missing := lacking(client, method, params):
        raise _cannot(method, f"the host does not support {missing}")
    try:
        translate_question(method, params, client.revision)
    except UntranslatableError as error:
        raise _cannot(method, f"the host cannot show it: {error}") from None
    if client.revision != MODERN and caller.session:
        return await caller.session.ask(method, params, call.request if call else None)
    if call is None:
        raise _cannot(method, "this host takes questions only during a call")
    call.parking = call.parking or SuspendedCall(call)
    return await call.parking.ask(method, params)


def _cannot(method: str, why: str) -> RpcError:
    return RpcError(METHOD_NOT_FOUND, f"{method} is not available: {why}")


def label(method: str, params: Fields, caller: Caller, upstream: Upstream) -> None:
    """Name the unit wherever a server's question could pass for mcpd's or another unit's."""
    if upstream.tasks:
        tasks.publish_ids(params, upstream)
    unit, merged = upstream.backend.name, caller.view.merged
    if method == ELICIT and (merged or (caller.index and caller.index.may_ask)):
        params["message"] = raw(f"[{unit}] {get(params, 'message', str) or ''}")
    if not merged or method == ROOTS:
        return
    params["_meta"] = raw((get(params, "_meta", Fields) or {}) | pack(**{"mcpd/unit": unit}))
    if method == SAMPLE and "includeContext" in params:
        params["includeContext"] = raw("none")  # to the host, "thisServer" means every unit
