"""The checks that only some views have: a rate, and asking the user before a call."""

from __future__ import annotations

import hashlib
import json
from typing import TYPE_CHECKING

import trio

from mcpd.policy import trifecta
from mcpd.policy.screening import reveal
from mcpd.protocol.capabilities import ELICIT
from mcpd.protocol.messages import Fields, Json, RpcError, encode, get, pack, put_last
from mcpd.router import questions
from mcpd.router.parking import subject_of
from mcpd.text import one_line

if TYPE_CHECKING:
    from mcpd.router.call import Call
    from mcpd.router.index import Index, Route

MAX_SHOWN = 4000  # characters of one argument
_MAX_ARGUMENTS = 100
_MAX_CONTINUATIONS = 256
_NO_FIELDS = {"type": "object", "properties": {}}


def admit(call: Call, route: Route, index: Index) -> None:
    if _continues(call):
        call.backend.deliver(call)
    elif why := _reason_to_ask(call, route, index):
        call.meanwhile(_ask_first, call, route, why)
    else:
        _deliver_within_rate(call)


def _deliver_within_rate(call: Call) -> None:
    request, backend = call.request, call.backend
    rate = backend.unit.tools.rate if request.method == "tools/call" else None
    if rate and (wait := backend.meter.admit(rate, trio.current_time())):
        request.refuse(f"{backend.name} is limited to {rate} calls; try again in {wait:.1f} s.")
    else:
        call.is_admitted = True
        backend.deliver(call)


def _reason_to_ask(call: Call, route: Route, index: Index) -> str | None:
    reasons = [route.question and f"You asked to be asked, in {route.question}."]
    if index.minds_trifecta and call.request.method != "completion/complete":
        caller = call.request.caller
        used = {b.name: b.parts for b in (index.listings if caller.has_past else caller.backends)}
        reasons.append(trifecta.hazard(call.backend.name, call.backend.parts, used))
    return " ".join(filter(None, reasons)) or None


async def _ask_first(call: Call, route: Route, why: str) -> None:
    is_resource = call.request.method == "resources/read"
    name = "reading a resource" if is_resource else one_line(reveal(route.name), 200)
    subject = f"{name} of {route.backend.name}"
    arguments = get(call.params, "arguments", Json)
    if arguments is None and bytes(call.params.get("arguments", b"null")) != b"null":
        call.request.refuse(f"the arguments of {subject} cannot be shown to the user.")
        return
    # The server must read the very arguments that the user does.
    call.params = {k: v for k, v in call.params.items() if k.casefold() != "arguments"}
    if arguments is not None:
        put_last(call.params, "arguments", arguments)
    details = _lines({"uri": route.name} if is_resource else arguments or {})
    message = "\n".join([f"Allow {subject}?", why, "", *details])
    try:
        question = pack(message=message, requestedSchema=_NO_FIELDS)
        answer = await questions.put(call.request.caller, call, ELICIT, question)
    except RpcError as error:
        call.request.refuse(f"{subject} needs the user's consent, but {error}. {why}")
        return
    index = call.request.caller.index
    if get(answer, "action", str) != "accept":
        call.request.refuse(f"the user did not allow {subject}.")
    elif index is None or not index.still_allows(route, call.request.method):
        call.request.refuse(f"{subject} or its rules changed while the user was asked.")
    else:
        _deliver_within_rate(call)


def _lines(arguments: Json) -> list[str]:
    """Each is cut on its own, so that a long one cannot push another out of sight."""
    lines = []
    for name, value in list(arguments.items())[:_MAX_ARGUMENTS]:
        line = ": ".join(json.dumps(each, ensure_ascii=False) for each in (name, value))
        rest = len(line) - MAX_SHOWN
        lines.append(reveal(line[:MAX_SHOWN]) + f"… ({rest:,} more characters)" * (rest > 0))
    if len(arguments) > _MAX_ARGUMENTS:
        lines.append(f"… and {len(arguments) - _MAX_ARGUMENTS:,} more arguments")
    return lines or ["It has no arguments."]


def carry_over(call: Call, result: Fields) -> None:
    """The server wants this call again, with answers. That is not another call."""
    pending = call.request.caller.continuations
    pending.append(_fingerprint(call, result))
    del pending[:-_MAX_CONTINUATIONS]


def _continues(call: Call) -> bool:
    pending = call.request.caller.continuations
    is_retry = pending and call.params.keys() & {"requestState", "inputResponses"}
    if is_retry and (fingerprint := _fingerprint(call, call.params)) in pending:
        pending.remove(fingerprint)
        call.is_admitted = True
    return call.is_admitted


def _fingerprint(call: Call, holder_of_state: Fields) -> bytes:
    subject = subject_of(call.request.method, call.params)
    state = get(holder_of_state, "requestState", str)
    return hashlib.sha256(encode([call.backend.name, subject, state])).digest()
