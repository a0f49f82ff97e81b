"""Puts a question of mcpd's own to the user in a client, as a form with one field."""

from mcpd.approvals.question import Answer, Question
from mcpd.protocol.capabilities import ELICIT, lacking
from mcpd.protocol.messages import Fields, get, pack
from mcpd.protocol.revisions import MODERN
from mcpd.router.open_call import INTERACTIVE_METHODS, OpenCall
from mcpd.router.questions import delivery

_FIELD = "allow"


def can_ask(call: OpenCall) -> bool:
    request = call.request
    if request.client.revision == MODERN and request.method not in INTERACTIVE_METHODS:
        return False
    return not lacking(request.client, ELICIT, {})


async def ask(call: OpenCall, question: Question) -> Answer | None:
    """Return None if the form was dismissed. Raises RpcError if it could not be shown."""
    # Some clients accept a form without asking if it needs no input, so the field is required.
    choice = {"type": "string", "title": "Allow this?", "enum": question.answers}
    form = {"type": "object", "properties": {_FIELD: choice}, "required": [_FIELD]}
    params = pack(message=question.text, requestedSchema=form)
    reply = await delivery.ask_client(call.request.caller, call, ELICIT, params)
    action = get(reply, "action", str)
    if action == "cancel":
        return None
    chosen = get(get(reply, "content", Fields), _FIELD, str)
    for answer in question.answers:
        if action == "accept" and chosen == answer:
            return answer
    return "no"


def looks_like_ours(params: Fields) -> bool:
    """Say whether the user could take a server's form for one of mcpd's."""
    fields = get(get(params, "requestedSchema", Fields), "properties", Fields) or {}
    message = get(params, "message", str) or ""
    return _FIELD in fields or message.lstrip().startswith("Allow ")
