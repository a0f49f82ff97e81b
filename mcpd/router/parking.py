"""Lets a modern host be asked in the middle of a call that a legacy server keeps open.

The host's request is answered with `input_required`, and a stand-in takes its place. The host's
retry delivers the answers and takes over from the stand-in. The call is never sent again.
"""

from __future__ import annotations

import itertools
import secrets
from typing import TYPE_CHECKING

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
from mcpd.router.session import Request, Session
from mcpd.supervisor.pending import AwaitedRequest, NoReplyError

if TYPE_CHECKING:
    from mcpd.router.call import Call

PATIENCE = 900  # seconds for which a person may think
_STATE_PREFIX = "mcpd-parked-"


class SuspendedCall:
    """One call's open questions. It is also the stand-in's channel."""

    def __init__(self, call: Call) -> None:
        self.state: str | None = None
        self._call = call
        self._subject = subject_of(call.request.method, call.request.params)
        self._keys = itertools.count(1)
        self._questions: dict[str, tuple[Fields, AwaitedRequest]] = {}
        self._outcome: Message | None = None
        self._timer = trio.CancelScope()

    async def ask(self, method: str, params: Fields) -> Fields:
        """Raises RpcError."""
        key = f"question-{next(self._keys)}"
        self._questions[key] = pack(method=method, params=params), (exchange := AwaitedRequest())
        try:
            if self.state is None:
                self._park()
            return (await exchange.reply()).result or {}
        except NoReplyError as error:
            raise RpcError(INTERNAL_ERROR, str(error)) from None
        finally:
            self._questions.pop(key, None)

    def _park(self) -> None:
        request = self._call.request
        if not request.is_open:
            self._give_up("the call has ended")
            return
        self.state = _STATE_PREFIX + secrets.token_urlsafe(24)
        request.caller.parked[self.state] = self
        placeholder = Session(request.caller, self)
        self._call.serve(
            Request(placeholder, self, request.client, 0, request.method, request.params, None)
        )
        self._timer = trio.CancelScope()
        self._call.backend.spawn(self._expire_later, self._timer)
        asked = {key: question for key, (question, _) in self._questions.items()}
        request.answer(
            pack(resultType="input_required", inputRequests=asked, requestState=self.state),
            "asked",
        )

    def send(self, message: Message) -> None:
        if message.id is not UNSET:
            self._outcome = message

    def abandon(self) -> None:
        pass

    def resume(self, retry: Request) -> None:
        """Raises RpcError if this is not a retry of the parked request."""
        if subject_of(retry.method, retry.params) != self._subject:
            raise RpcError(INVALID_PARAMS, "requestState belongs to a different request")
        self._unpark()
        for key, answer in (get(retry.params, "inputResponses", dict[str, Fields]) or {}).items():
            if key in self._questions:
                self._questions.pop(key)[1].on_reply(Message(result=answer))
        if self._outcome:
            result, error = self._outcome.result, self._outcome.error
            is_error = result is None or get(result, "isError", bool)
            retry.finish(
                Message(retry.id, None, None, result, error), "error" if is_error else "ok"
            )
            self._give_up("the call has ended")
        else:
            retry.params = self._call.request.params  # the answers were for mcpd, not for a server
            self._call.serve(retry)
            if self._questions:
                self._park()

    def expire(self) -> None:
        self._unpark()
        self._give_up("the host did not come back with an answer")
        self._call.request.cancel("the host did not come back with an answer")

    async def _expire_later(self, timer: trio.CancelScope) -> None:
        with timer:
            await trio.sleep(PATIENCE)
        if not timer.cancel_called:
            self.expire()

    def _unpark(self) -> None:
        self._call.request.caller.parked.pop(self.state or "", None)
        self.state = None
        self._timer.cancel()

    def _give_up(self, cause: str) -> None:
        while self._questions:
            self._questions.popitem()[1][1].on_failure(cause)


def resume(retry: Request) -> bool:
    """Hand a retry to its parked call. False if the state is a server's own. Raises RpcError."""
    state = get(retry.params, "requestState", str) or ""
    if not state.startswith(_STATE_PREFIX):
        return False
    if state not in retry.caller.parked:
        raise RpcError(INVALID_PARAMS, "requestState is unknown, used or expired; call afresh")
    retry.caller.parked[state].resume(retry)
    return True


def subject_of(method: str, params: Fields) -> object:
    """What a retry must have in common with the request that it goes on with."""
    return method, *(get(params, key, object) for key in ("name", "uri", "arguments"))
