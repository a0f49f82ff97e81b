"""A server has ended a request in order to ask, and wants the request again with the answers.

A modern client understands such a result, and repeats the request itself. For a legacy client,
mcpd collects the answers and repeats the request. Each repetition is called a round.
"""

from mcpd.base.errors import McpdError
from mcpd.protocol.capabilities import ELICIT, ROOTS
from mcpd.protocol.messages import Fields, RpcError, get, raw
from mcpd.protocol.revisions import MODERN, ClientInfo, declares
from mcpd.router.caller import Caller
from mcpd.router.open_call import OpenCall
from mcpd.router.questions.relay import QuestionRelay

MAX_ROUNDS = 100

ByKey = dict[str, Fields]  # The server gives each question a key, and its answer has the same.


def questions_in(result: Fields) -> ByKey:
    questions: ByKey = get(result, "inputRequests", ByKey) or {}
    return questions


def left_to_client(questions: ByKey, client: ClientInfo) -> ByKey | None:
    """Return the questions to hand to the client in the result, or None if mcpd runs the round."""
    if client.revision != MODERN:
        return None
    if declares(client.capabilities, "roots"):
        return questions
    # mcpd answers `roots/list` for this client. A server asks again for any missing answer, so
    # mcpd waits for a round that has no other question.
    others = {key: each for key, each in questions.items() if get(each, "method", str) != ROOTS}
    if questions and not others:
        return None
    return others


def hand_over(result: Fields, questions: ByKey, caller: Caller, relay: QuestionRelay) -> None:
    """Label the questions, and put them into a result for a modern client."""
    for question in questions.values():
        params = get(question, "params", Fields)
        if params:
            relay.label(get(question, "method", str) or "", params, caller)
            question["params"] = raw(params)
    if questions:
        result["inputRequests"] = raw(questions)


async def collect_answers(call: OpenCall, questions: ByKey, relay: QuestionRelay) -> ByKey:
    """Return new answers along with those that the request came with. Raises McpdError."""
    answers: ByKey = get(call.request.params, "inputResponses", ByKey) or {}
    for key, question in questions.items():
        method = get(question, "method", str) or ""
        params = get(question, "params", Fields) or {}
        try:
            answers[key] = await relay.ask(call.request.caller, call, method, params)
        except RpcError as error:
            raise McpdError(f"it asked a question that got no answer: {error}") from error
    return answers


async def visit_pages(call: OpenCall, elicitations: list[Fields], relay: QuestionRelay) -> bool:
    """Ask the user to visit each page, and return whether they agreed. Raises McpdError."""
    for params in elicitations:
        try:
            answer = await relay.ask(call.request.caller, call, ELICIT, params)
        except RpcError as error:
            cause = f"it needs {get(params, 'url', str)} to be visited, but {error}"
            raise McpdError(cause) from error
        if get(answer, "action", str) != "accept":
            return False
    return True
