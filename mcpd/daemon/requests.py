"""The terminal's side of the queue: it describes waiting requests, and takes their answers."""

import os
from collections.abc import Collection, Iterable

from mcpd.approvals.question import Answer, Question
from mcpd.approvals.queue import QueuedRequest, RequestQueue
from mcpd.protocol.control import AnsweredRequest, WaitingRequest


def notify_desktop(queue: RequestQueue) -> None:
    """Show every request as a notification too, if there is a session bus."""
    address = os.environ.get("DBUS_SESSION_BUS_ADDRESS", "")

    async def prompt(question: Question) -> Answer | None:
        from mcpd.approvals import desktop  # Most daemons never need it.

        return await desktop.ask(address, question)

    if address:
        queue.prompts.append(prompt)


def describe(request: QueuedRequest) -> WaitingRequest:
    question = request.question
    return WaitingRequest(
        id=request.id,
        unit=question.unit,
        kind=question.kind,
        subject=question.subject,
        text=question.text,
        answers=question.answers,
        risk=question.risk,
        since=request.since,
        is_blocking=request.wait is not None,
    )


def with_ids(queue: RequestQueue, unit: str, ids: Collection[str]) -> list[QueuedRequest]:
    return [request for request in queue.unanswered(unit) if request.id in ids]


async def answer_all(
    queue: RequestQueue, requests: Iterable[QueuedRequest], answer: Answer
) -> list[AnsweredRequest]:
    """Return the requests for which this was the first answer. Raises McpdError."""
    answered = []
    for request in requests:
        described = describe(request)
        counted = await queue.answer(request, answer)
        if counted:
            answered.append(AnsweredRequest(described, counted))
    return answered
