"""Holds each request until the user answers it in a client, a notification or a terminal.

1. The first answer wins, and the request is withdrawn from everywhere else.
2. `ask` waits only while the request is in front of the user. Otherwise it returns None at once.
3. A request that got no answer stays, for `mcpd review`. Each unit has a bounded number of them.
4. An answer that comes when nobody waits is kept for a while, and is used once. It is for the
   session that asked. If that session has ended, a yes is for the next one that asks the same.
5. A question with a risk gets a yes only through `answer`, which is the terminal's way.
"""

import math
import secrets
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import structlog
import trio

from mcpd.approvals.question import Answer, Question
from mcpd.base.errors import McpdError

MAX_UNATTENDED = 16  # Each unit may have this many requests for which nothing waits.
ANSWER_TIMEOUT = 900  # A request waits this long for an answer, wherever it is shown.
LATE_ANSWER_LIFETIME = 3600
_TERMINAL_LEASE = 3  # A terminal counts as open for this many seconds after it has polled.

# It puts a question to the user. It returns None if the user dismissed the question, and raises
# McpdError if it could not be shown. It withdraws the question when it is cancelled.
Prompt = Callable[[Question], Awaitable[Answer | None]]

log = structlog.get_logger()


class Asker(Protocol):
    """A session, as the queue sees it."""

    is_gone: bool


class Outcome(NamedTuple):
    answer: Answer | None
    was_shown: bool


@dataclass(eq=False)
class QueuedRequest:
    question: Question
    asker: Asker | None
    # An id is random, so that an answer to an earlier daemon's request matches nothing.
    id: str = field(default_factory=lambda: secrets.token_hex(4))
    since: float = field(default_factory=time.time)
    answer: Answer | None = None
    expires: float = math.inf
    was_shown: bool = False
    wait: trio.CancelScope | None = None  # It is set while something waits for the answer.
    audiences: set[str] = field(default_factory=set)  # Their last review showed this request.

    @property
    def is_orphan(self) -> bool:
        return self.asker is None or self.asker.is_gone


class RequestQueue:
    """`prompts` are tried for every request. `on_answer` is told of each answer."""

    def __init__(self, on_answer: Callable[[Question, Answer], None]) -> None:
        self.prompts: list[Prompt] = []
        self._on_answer = on_answer
        self._requests: list[QueuedRequest] = []
        self._terminals: dict[str | None, float] = {}  # Each counts as open until then.
        self._editing = trio.Lock()

    def unanswered(self, unit: str | None = None) -> list[QueuedRequest]:
        """Return the requests of one unit or of all, the oldest first."""
        return [
            request
            for request in self._requests
            if request.answer is None and unit in (None, request.question.unit)
        ]

    def forget(self, unit: str) -> None:
        """Drop a unit's requests and late answers, because they were about another version."""
        self._requests = [
            each for each in self._requests if each.question.unit != unit or each.wait
        ]

    # The asking side

    def take_late_answer(
        self, question: Question, asker: Asker | None, *, is_used_up: bool = True
    ) -> Answer | None:
        """Return the answer that the user gave after an earlier `ask` had returned. See rule 4."""
        for request in self._unattended(question.unit):
            if request.question.key != question.key or request.answer is None:
                continue
            if request.asker is asker or (request.is_orphan and request.answer != "no"):
                if is_used_up:
                    self._requests.remove(request)
                return request.answer
        return None

    def leave_for_review(self, question: Question, asker: Asker | None) -> QueuedRequest:
        """Queue a request without showing it, unless the same one is there already."""
        unattended = self._unattended(question.unit)
        for request in unattended:
            is_same = request.answer is None and request.question.key == question.key
            if is_same and (request.asker is asker or request.is_orphan):
                request.asker = asker
                return request
        for oldest in unattended[: 1 - MAX_UNATTENDED]:
            self._requests.remove(oldest)
        request = QueuedRequest(question, asker)
        self._requests.append(request)
        return request

    async def ask(self, question: Question, asker: Asker | None, client: Prompt | None) -> Outcome:
        """Show a request wherever that is possible, and wait for the first answer."""
        request = self.leave_for_review(question, asker)
        request.question = question  # It may be about a later call than the one that left it.
        request.was_shown = False
        prompts = [client, *self.prompts] if client and not question.risk else self.prompts
        try:
            with trio.CancelScope() as request.wait:
                await self._show(request, prompts)
        except BaseException:
            self._requests.remove(request)  # The call was cancelled, or the server has ended.
            raise
        finally:
            request.wait = None
        if request.answer:
            self._requests.remove(request)
        return Outcome(request.answer, request.was_shown)

    async def _show(self, request: QueuedRequest, prompts: Sequence[Prompt]) -> None:
        with trio.move_on_after(ANSWER_TIMEOUT) as timeout:
            async with trio.open_nursery() as nursery:
                for prompt in prompts:
                    nursery.start_soon(self._show_in, prompt, request)
            while trio.current_time() < self._terminal_open_until(request):
                request.was_shown = True
                await trio.sleep_until(self._terminal_open_until(request))
        request.was_shown |= timeout.cancelled_caught

    def _terminal_open_until(self, request: QueuedRequest) -> float:
        return max(self._terminals.get(unit, -math.inf) for unit in (None, request.question.unit))

    async def _show_in(self, prompt: Prompt, request: QueuedRequest) -> None:
        try:
            answer = await prompt(request.question)
        except McpdError:
            return
        request.was_shown = True
        if answer is None or (request.question.risk and answer != "no"):
            return
        try:
            await self.answer(request, answer)
        except McpdError as error:
            log.warning("`always` was not kept", unit=request.question.unit, cause=str(error))
            await self.answer(request, "yes")

    def _unattended(self, unit: str) -> list[QueuedRequest]:
        now = trio.current_time()
        self._requests = [each for each in self._requests if each.expires > now]
        return [each for each in self._requests if each.question.unit == unit and not each.wait]

    # The answering side

    def note_open_terminal(self, unit: str | None) -> None:
        """A terminal that shows the requests of one unit, or of all, keeps calling this."""
        self._terminals[unit] = trio.current_time() + _TERMINAL_LEASE

    async def answer(self, request: QueuedRequest, answer: Answer) -> Answer | None:
        """Return the answer as it counts, or None if another came first.

        Raises McpdError if `always` cannot be written. The request then stays unanswered.
        """
        keep = request.question.keep
        if answer == "always" and keep is None:
            answer = "yes"
        async with self._editing:
            if request.answer:
                return None
            if answer == "always" and keep:
                with trio.CancelScope(shield=True):
                    await keep()
            request.answer = answer
            self._on_answer(request.question, answer)
            if request.wait:
                request.wait.cancel()
            else:
                # After `always`, the unit's file alone decides.
                lifetime = 0 if answer == "always" else LATE_ANSWER_LIFETIME
                request.expires = trio.current_time() + lifetime
            return answer
