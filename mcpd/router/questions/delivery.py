"""Puts one question (elicitation, sampling or roots) to a client of either era."""

from mcpd.protocol.capabilities import lacking
from mcpd.protocol.messages import METHOD_NOT_FOUND, Fields, RpcError
from mcpd.protocol.revisions import MODERN
from mcpd.protocol.translate import UntranslatableError, translate_question
from mcpd.router.caller import Caller
from mcpd.router.open_call import OpenCall


async def ask_client(caller: Caller, call: OpenCall | None, method: str, params: Fields) -> Fields:
    """Return the client's answer. The question travels with `call`, if any. Raises RpcError."""
    client = call.request.client if call else caller.client
    missing = lacking(client, method, params)
    if missing:
        raise cannot_ask(method, f"the client does not support {missing}")
    try:
        translate_question(method, params, client.revision)
    except UntranslatableError as error:
        raise cannot_ask(method, f"the client cannot show it: {error}") from None
    if client.revision != MODERN and caller.session:
        channel = call.request.channel if call else None
        return await caller.session.ask(method, params, channel)
    if call is None:
        raise cannot_ask(method, "this client takes questions only during a call")
    return await call.ask_in_result(method, params)


def cannot_ask(method: str, why: str) -> RpcError:
    return RpcError(METHOD_NOT_FOUND, f"{method} is not available: {why}")
