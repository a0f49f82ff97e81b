"""Asks the user whether a call may be sent. calls/admission.py decides when to ask."""

import hashlib
import json
import re
from functools import partial
from typing import Literal, NamedTuple

from mcpd.approvals.question import Question, quoted
from mcpd.base.errors import McpdError
from mcpd.policy.screening import reveal
from mcpd.protocol.messages import Fields, Json, get, put_last
from mcpd.router.open_call import OpenCall
from mcpd.router.questions import elicitation
from mcpd.router.questions.needs import UnitRequests

MAX_SHOWN = 4000  # The form shows this many characters of one argument.
_MAX_ARGUMENTS = 100


class Consent(NamedTuple):
    """What one yes covers: one kind of question, about one version of a unit."""

    kind: Literal["rule", "trifecta", "guard"]
    unit_version: object


Consents = frozenset[Consent]


async def obtain(
    call: OpenCall, requests: UnitRequests, params: Fields, reasons: dict[Consent, str]
) -> Fields:
    """Return the params that the user has allowed. Raises McpdError if there is no yes."""
    unit, name, caller = requests.name, call.name, call.request.caller
    arguments = get(params, "arguments", Json)
    if call.request.method == "resources/read":
        subject = f"reading a resource of {unit}"
        details = _describe({"uri": name})
    else:
        subject = f"{_tool_name(name)} of {unit}"
        details = _describe(arguments or {})
    if arguments is None and bytes(params.get("arguments", b"null")) != b"null":
        raise McpdError(f"the arguments of {subject} cannot be shown to the user.")

    kinds = {each.kind for each in reasons}
    why = " ".join(reasons.values())
    lines = [f"Allow {subject}?", why]
    if "guard" in kinds:
        lines.append(f"After `yes`, this session may use {unit} without this check.")
    # A late yes must not pass for another client, or for another call than the one it was shown.
    key: tuple[object, ...] = (frozenset(reasons), caller.name, caller.view, caller.workspace)
    keep = None
    if kinds == {"guard"}:
        keep = requests.turn_off_trifecta_guard
        lines[-1] += " `always` turns the check off in the unit."
    else:
        key += (call.request.method, name, _digest(arguments))
    text = "\n".join([*lines, "", *details])
    question = Question(unit, "rule" if "rule" in kinds else "trifecta", name, text, key, keep)

    answer = requests.queue.take_late_answer(question, caller)
    can_elicit = elicitation.can_ask(call)
    if answer is None:
        client = partial(elicitation.ask, call) if can_elicit else None
        answer, _ = await requests.queue.ask(question, caller, client)
    if answer == "no":
        raise McpdError(f"the user did not allow {subject}.")
    if answer is None:
        obstacle = "no answer came"
        if not can_elicit:
            obstacle = "nobody could be asked: the client does not support elicitation"
        raise McpdError(
            f"{subject} needs the user's consent, but {obstacle}. {why} To allow it, the user can"
            f" run `mcpd review {unit}` and then `mcpd approve {unit}`. The same call then passes."
        )

    # The server must read the same arguments as the user did, however it parses JSON.
    allowed = {key: value for key, value in params.items() if key.casefold() != "arguments"}
    if arguments is not None:
        put_last(allowed, "arguments", arguments)
    return allowed


def _tool_name(name: str) -> str:
    """A server chooses the name, so one that could be read as a sentence is quoted."""
    return name if re.fullmatch(r"[\w./-]{1,64}", name, re.ASCII) else quoted(name)


def _digest(arguments: Json | None) -> bytes:
    return hashlib.sha256(json.dumps(arguments, sort_keys=True).encode()).digest()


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
