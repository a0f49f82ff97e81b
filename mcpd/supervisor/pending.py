"""The entries in an instance's table of open requests."""

import trio

from mcpd.base.errors import McpdError
from mcpd.protocol.messages import Fields, Message


class NoReplyError(McpdError):
    """A request will never be answered."""


class PendingRequest:
    """An open request. It gets exactly one `on_reply` or `on_failure`, unless it is cancelled."""

    __slots__ = ("holds", "last_sign", "since")
    holds: int  # The timeout is suspended while this is above zero.
    last_sign: float  # The timeout runs from this time. Progress moves it forward.
    since: float  # The request was sent at this time.
    may_ask = False  # If true, a hold means that the user is being asked.

    def on_reply(self, reply: Message) -> None:
        raise NotImplementedError

    def on_failure(self, cause: str) -> None:
        raise NotImplementedError

    def on_unsent(self, cause: str) -> None:
        """The request failed, and is known to have had no effect."""
        self.on_failure(cause)

    def on_returned(self, cause: str) -> None:
        """The instance ended before it sent the request, so another instance may send it."""
        self.on_unsent(cause)

    def on_progress(self, params: Fields) -> None:
        pass


class AwaitedRequest(PendingRequest):
    """A request that a task waits for."""

    def __init__(self) -> None:
        self.upstream_id = 0
        self.done = trio.Event()
        self._outcome: Message | str = ""

    def on_reply(self, reply: Message) -> None:
        self._outcome = reply
        self.done.set()

    def on_failure(self, cause: str) -> None:
        self._outcome = cause
        self.done.set()

    async def reply(self) -> Message:
        """Wait for the reply. Raises NoReplyError."""
        await self.done.wait()
        if isinstance(self._outcome, str):
            raise NoReplyError(self._outcome)
        return self._outcome
