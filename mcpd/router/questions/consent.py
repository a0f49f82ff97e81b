"""Asks the user whether a call may be sent. calls/admission.py decides when to ask."""

import json
from typing import Literal, NamedTuple

from mcpd.base.errors import McpdError
from mcpd.base.text import one_line
from mcpd.policy.screening import reveal
from mcpd.protocol.capabilities import ELICIT
from mcpd.protocol.messages import Fields, Json, RpcError, get, pack, put_last
from mcpd.router.open_call import OpenCall
from mcpd.router.questions import delivery

MAX_SHOWN = 4000  # The form shows this many characters of one argument.
_MAX_ARGUMENTS = 100
_FIELD = "allow"
_YES = "yes"
# Some clients accept a form without asking if it needs no input, or fill in its first value.
_FORM = {
    "type": "object",
    "properties": {_FIELD: {"type": "string", "title": "Allow this call?", "enum": ["no", _YES]}},
    "required": [_FIELD],
}


class Consent(NamedTuple):
    """What one yes covers: one kind of question, about one version of a unit."""

    kind: Literal["rule", "trifecta"]
    unit_version: object


Consents = frozenset[Consent]


async def obtain(call: OpenCall, unit: str, name: str, params: Fields, why: str) -> Fields:
    """Return the params that the user has allowed. Raises McpdError if there is no yes.

    `name` is the server's own name for the tool, the prompt or the resource.
    """
    arguments = get(params, "arguments", Json)
    if call.request.method == "resources/read":
        subject = f"reading a resource of {unit}"
        details = _describe({"uri": name})
    else:
        subject = f"{one_line(reveal(name), 200)} of {unit}"
        details = _describe(arguments or {})
    if arguments is None and bytes(params.get("arguments", b"null")) != b"null":
        raise McpdError(f"the arguments of {subject} cannot be shown to the user.")

    message = "\n".join([f"Allow {subject}?", why, "", *details])
    question = pack(message=message, requestedSchema=_FORM)
    try:
        answer = await delivery.ask_client(call.request.caller, call, ELICIT, question)
    except RpcError as error:
        raise McpdError(f"{subject} needs the user's consent, but {error}. {why}") from error
    if not _is_yes(answer):
        raise McpdError(f"the user did not allow {subject}.")

    # The server must read the same arguments as the user did, however it parses JSON.
    allowed = {key: value for key, value in params.items() if key.casefold() != "arguments"}
    if arguments is not None:
        put_last(allowed, "arguments", arguments)
    return allowed


def _is_yes(answer: Fields) -> bool:
    choice = get(get(answer, "content", Fields), _FIELD, str)
    return get(answer, "action", str) == "accept" and choice == _YES


def _describe(arguments: Json) -> list[str]:
    """Each argument is cut on its own, so that a long one cannot push another out of sight."""
    lines = []
    for name, value in list(arguments.items())[:_MAX_ARGUMENTS]:
        whole = ": ".join(json.dumps(each, ensure_ascii=False) for each in (name, value))
        line = reveal(whole[:MAX_SHOWN])
        if len(whole) > MAX_SHOWN:
            line += f"… ({len(whole) - MAX_SHOWN:,} more characters)"
        lines.append(line)
    if len(arguments) > _MAX_ARGUMENTS:
        lines.append(f"… and {len(arguments) - _MAX_ARGUMENTS:,} more arguments")
    return lines or ["It has no arguments."]
