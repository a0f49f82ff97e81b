"""Lets a modern client be asked in the middle of a call that stays open at the server.

1. mcpd answers the client's request with `input_required` and a random `requestState`.
2. A placeholder takes that request's place in the call, and keeps any answer from the server.
3. The client's retry carries the state and the answers, and takes the placeholder's place.
4. The call is never sent to the server again.
5. A state works once, and only for the client that it was given to.
6. If no retry comes in time, the questions fail and the call is cancelled.
"""

import itertools
import secrets
from typing import NamedTuple

import trio
from msgspec import UNSET

from mcpd.protocol.messages import (
    INTERNAL_ERROR,
    INVALID_PARAMS,
    Fields,
    Message,
    RpcError,
    get,
    pack,
)
from mcpd.router.background import Background
from mcpd.router.open_call import OpenCall
from mcpd.router.session import Request, Session
from mcpd.supervisor.pending import AwaitedRequest, NoReplyError

ANSWER_TIMEOUT = 900  # A person may think for this many seconds.
_STATE_PREFIX = "mcpd-parked-"


class _OpenQuestion(NamedTuple):
    fields: Fields
    answer: AwaitedRequest


class SuspendedCall:
    """The open questions of one call. It is also the channel of the placeholder request."""

    def __init__(
        self, call: OpenCall, by_state: dict[str, "SuspendedCall"], background: Background
    ) -> None:
        self.state: str | None = None  # It is None while a real request is open.
        self._call = call
        self._by_state = by_state
        self._background = background
        self._subject = subject_of(call.request.method, call.request.params)
        self._keys = itertools.count(1)
        self._questions: dict[str, _OpenQuestion] = {}
        self._response: Message | None = None
        self._timer = trio.CancelScope()

    async def ask(self, method: str, params: Fields) -> Fields:
        """Return the client's answer. Raises RpcError."""
        key = f"question-{next(self._keys)}"
        question = _OpenQuestion(pack(method=method, params=params), AwaitedRequest())
        self._questions[key] = question
        try:
            if self.state is None:
                self._suspend()
            reply = await question.answer.reply()
        except NoReplyError as error:
            raise RpcError(INTERNAL_ERROR, str(error)) from None
        finally:
            self._questions.pop(key, None)
        return reply.result or {}

    def _suspend(self) -> None:
        request = self._call.request
        if not request.is_open:
            self._fail_questions("the call has ended")
            return
        self.state = _STATE_PREFIX + secrets.token_urlsafe(24)
        self._by_state[self.state] = self
        session = Session(request.caller, self)
        placeholder = Request(
            session, self, request.client, 0, request.method, request.params, None
        )
        self._call.serve(placeholder)
        self._timer = trio.CancelScope()
        self._background.spawn(self._expire_later, self._timer)
        asked = {key: question.fields for key, question in self._questions.items()}
        result = pack(resultType="input_required", inputRequests=asked, requestState=self.state)
        request.answer(result, "asked")

    def send(self, message: Message) -> None:
        if message.id is not UNSET:
            self._response = message

    def abandon(self) -> None:
        pass

    def resume(self, retry: Request) -> None:
        """Raises RpcError if `retry` does not repeat the suspended request."""
        if subject_of(retry.method, retry.params) != self._subject:
            raise RpcError(INVALID_PARAMS, "requestState belongs to a different request")
        self._end_suspension()
        answers = get(retry.params, "inputResponses", dict[str, Fields]) or {}
        for key, answer in answers.items():
            if key in self._questions:
                self._questions.pop(key).answer.on_reply(Message(result=answer))
        if self._response:
            result = self._response.result
            is_error = result is None or get(result, "isError", bool)
            response = Message(retry.id, result=result, error=self._response.error)
            retry.finish(response, "error" if is_error else "ok")
            self._fail_questions("the call has ended")
            return
        retry.params = self._call.request.params  # The answers were for mcpd, not for a server.
        self._call.serve(retry)
        if self._questions:
            self._suspend()

    def expire(self) -> None:
        cause = "the client did not come back with an answer"
        self._end_suspension()
        self._fail_questions(cause)
        self._call.request.cancel(cause)

    async def _expire_later(self, timer: trio.CancelScope) -> None:
        with timer:
            await trio.sleep(ANSWER_TIMEOUT)
        if not timer.cancel_called:
            self.expire()

    def _end_suspension(self) -> None:
        self._by_state.pop(self.state or "", None)
        self.state = None
        self._timer.cancel()

    def _fail_questions(self, cause: str) -> None:
        while self._questions:
            _, question = self._questions.popitem()
            question.answer.on_failure(cause)


class SuspendedCalls:
    """The calls of one client that wait for its retry."""

    def __init__(self, background: Background) -> None:
        self._background = background
        self._by_state: dict[str, SuspendedCall] = {}

    def prepare(self, call: OpenCall) -> SuspendedCall:
        """The call is suspended only when it first asks."""
        return SuspendedCall(call, self._by_state, self._background)

    def resume(self, retry: Request) -> bool:
        """Hand a retry to its call. Return False if the state is a server's. Raises RpcError."""
        state = get(retry.params, "requestState", str) or ""
        if not state.startswith(_STATE_PREFIX):
            return False
        if state not in self._by_state:
            raise RpcError(INVALID_PARAMS, "requestState is unknown, used or expired; call again")
        self._by_state[state].resume(retry)
        return True

    def expire_all(self) -> None:
        for call in list(self._by_state.values()):
            call.expire()


def subject_of(method: str, params: Fields) -> object:
    """Return what a retry must have in common with the request that it repeats."""
    return method, *(get(params, key, object) for key in ("name", "uri", "arguments"))
