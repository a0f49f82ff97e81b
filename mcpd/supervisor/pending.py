"""The two ends of a request: a table entry that is called back, or a task that waits."""

import trio

from mcpd.protocol.messages import Fields, Message


class NoReplyError(Exception):
    """A request will never be answered. The argument says why."""


class PendingRequest:
    """An open request. It gets exactly one `on_reply` or `on_failure`, unless it is cancelled."""

    __slots__ = ("holds", "last_sign", "since")
    holds: int
    last_sign: float  # of life; the timeout runs from then
    since: float
    may_ask = False  # if so, a hold means that a person is being asked

    def on_reply(self, reply: Message) -> None:
        raise NotImplementedError

    def on_failure(self, cause: str) -> None:
        raise NotImplementedError

    def on_unsent(self, cause: str) -> None:
        """A failure that is known to have had no effect."""
        self.on_failure(cause)

    def on_returned(self, cause: str) -> None:
        """Its instance has ended before sending it, and another could take it."""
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
        await self.done.wait()
        if isinstance(self._outcome, str):
            raise NoReplyError(self._outcome)
        return self._outcome
