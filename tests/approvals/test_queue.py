"""The queue on its own, on a mock clock."""

import trio

from mcpd.approvals.question import Question
from mcpd.approvals.queue import RequestQueue


async def never_answer(question):
    await trio.sleep_forever()


async def test_a_client_that_never_answers_holds_a_request_for_a_bounded_time(autojump_clock):
    queue = RequestQueue(lambda question, answer: None)
    question = Question("a", "read", "/srv", "Allow it?", key=1)
    with trio.fail_after(1000):
        outcome = await queue.ask(question, None, never_answer)
    assert outcome == (None, True) and len(queue.unanswered()) == 1
