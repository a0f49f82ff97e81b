"""Shows the requests that wait for the user, for `review`, `approve`, `deny` and `top`."""

import time

from mcpd.base.text import one_line
from mcpd.cli.output import figures, terminal
from mcpd.protocol.control import AnsweredRequest, WaitingRequest


def lines(request: WaitingRequest) -> list[str]:
    state = "the server or a call waits" if request.is_blocking else "it got no answer"
    age = figures.age(max(0, time.time() - request.since))
    shown = terminal.folded(f"{request.unit}: request {request.id}, {age} ago: {state}", "bold")
    for line in request.text.split("\n"):
        shown += terminal.folded(f"  {line}", "yellow" if request.risk else None)
    return [*shown, ""]


def outcome(answered: AnsweredRequest) -> str:
    request = answered.request
    question = one_line(request.text.partition("\n")[0])
    if answered.answer == "always":
        return f"{question} Always: it is written to the unit."
    if answered.answer == "no":
        return f"{question} No."
    if request.is_blocking:
        return f"{question} Yes."
    return f"{question} Yes, if the call is made again within an hour."
