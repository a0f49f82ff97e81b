"""Asking the user before a call: when, with which form, and which answer counts."""

from __future__ import annotations

import hashlib
import json
from typing import TYPE_CHECKING, Literal, NamedTuple

from mcpd.base.text import one_line
from mcpd.policy import trifecta
from mcpd.policy.screening import reveal
from mcpd.protocol.capabilities import ELICIT
from mcpd.protocol.messages import Fields, Json, RpcError, encode, get, pack, put_last
from mcpd.router import questions
from mcpd.router.parking import subject_of

if TYPE_CHECKING:
    from mcpd.router.call import Call
    from mcpd.router.index import Index

MAX_SHOWN = 4000  # characters of one argument
_MAX_ARGUMENTS = 100
_MAX_CONTINUATIONS = 256
_FIELD, _YES = "allow", "yes"
# Some clients accept a form unasked if it needs no input, or fill in its first value.
_FORM = {
    "type": "object",
    "properties": {_FIELD: {"type": "string", "title": "Allow this call?", "enum": ["no", _YES]}},
    "required": [_FIELD],
}


class Ground(NamedTuple):
    """What a yes covers: one kind of question, about one edition of a unit."""

    kind: Literal["rule", "trifecta"]
    edition: object


def _ground(kind: Literal["rule", "trifecta"], call: Call) -> Ground:
    return Ground(kind, call.backend.edition)


def reasons_to_ask(call: Call, index: Index) -> dict[Ground, str]:
    """Those that the user has not yet agreed to for this call."""
    reasons = {}
    if call.route.question:
        reasons[_ground("rule", call)] = f"You asked to be asked, in {call.route.question}."
    if index.minds_trifecta and (hazard := _hazard(call, index)):
        reasons[_ground("trifecta", call)] = hazard
    return {ground: why for ground, why in reasons.items() if ground not in call.agreed}


def _hazard(call: Call, index: Index) -> str | None:
    if call.request.method == "completion/complete":
        return None
    caller = call.request.caller
    names = {role.unit for role in caller.used}
    # An edit may say that a unit has played a part all along, but cannot take one back.
    current = {each.role for each in index.listings if caller.has_past or each.name in names}
    return trifecta.hazard(call.backend.role, caller.used | current)


def excuse_own_use(call: Call, index: Index) -> None:
    """A call that completes the trifecta by being sent is not asked about in its later rounds."""
    if _hazard(call, index):
        call.agreed |= {_ground("trifecta", call)}


async def obtain(call: Call, reasons: dict[Ground, str]) -> bool:
    """Ask the user. Without a yes, refuse the call."""
    route, why = call.route, " ".join(reasons.values())
    is_resource = call.request.method == "resources/read"
    name = "reading a resource" if is_resource else one_line(reveal(route.name), 200)
    subject = f"{name} of {route.backend.name}"
    arguments = get(call.params, "arguments", Json)
    if arguments is None and bytes(call.params.get("arguments", b"null")) != b"null":
        call.refuse(f"the arguments of {subject} cannot be shown to the user.")
        return False
    # The server must read the very arguments that the user does.
    call.params = {k: v for k, v in call.params.items() if k.casefold() != "arguments"}
    if arguments is not None:
        put_last(call.params, "arguments", arguments)
    details = _lines({"uri": route.name} if is_resource else arguments or {})
    message = "\n".join([f"Allow {subject}?", why, "", *details])
    try:
        question = pack(message=message, requestedSchema=_FORM)
        answer = await questions.put(call.request.caller, call, ELICIT, question)
    except RpcError as error:
        call.refuse(f"{subject} needs the user's consent, but {error}. {why}")
        return False
    if not _agrees(answer):
        call.refuse(f"the user did not allow {subject}.")
        return False
    call.agreed = call.agreed.union(reasons)
    return True


def _agrees(answer: Fields) -> bool:
    choice = get(get(answer, "content", Fields), _FIELD, str)
    return get(answer, "action", str) == "accept" and choice == _YES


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
    pending.append((_fingerprint(call, result), call.agreed))
    del pending[:-_MAX_CONTINUATIONS]


def take_over(call: Call) -> None:
    """Give a retry what the call that it continues had passed. That works once."""
    pending = call.request.caller.continuations
    fingerprint = _fingerprint(call, call.params)
    for position, (awaited, agreed) in enumerate(pending):
        if awaited == fingerprint:
            del pending[position]
            call.agreed, call.is_counted = agreed, True
            return


def _fingerprint(call: Call, holder_of_state: Fields) -> bytes:
    subject = subject_of(call.request.method, call.params)
    state = get(holder_of_state, "requestState", str)
    return hashlib.sha256(encode([call.backend.name, subject, state])).digest()
