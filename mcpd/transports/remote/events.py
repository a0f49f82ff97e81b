"""This module reads a stream of server-sent events, which may span several connections."""

from collections.abc import AsyncIterable, AsyncIterator, Callable

import httpx2
import trio

from mcpd.base.token_bucket import TokenBucket
from mcpd.transports.remote.errors import FloodedError, ReplyTooLargeError
from mcpd.transports.remote.http_client import Body

_FIRST_DELAY = 0.1
_MAX_DELAY = 30
_STEADY = 5  # A connection that lasted this many seconds was not a failure.
_FRAMING = 4096  # An event may hold this many bytes beside its message.
_FILLER = 256 << 10  # This many bytes of comments may come between two messages.
_FILLER_RATE = 1000  # This many more may come each second.


def has_events(response: httpx2.Response) -> bool:
    kind = response.headers.get("content-type", "").partition(";")[0]
    return response.status_code == 200 and kind.strip().lower() == "text/event-stream"


class ReconnectDelay:
    """A stream is reopened when the server asks, or later if it keeps ending."""

    def __init__(self) -> None:
        self.asked = 0.0
        self._delay = 0.0
        self._since = trio.current_time()

    def reset(self) -> None:
        self._delay = 0

    async def pause(self) -> None:
        if trio.current_time() - self._since > _STEADY:
            self.reset()
        self._delay = min(max(_FIRST_DELAY, 2 * self._delay), _MAX_DELAY)
        await trio.sleep(max(self._delay, self.asked))
        self._since = trio.current_time()


class Events:
    def __init__(self, limit: int, take: Callable[[httpx2.ServerSentEvent], None]) -> None:
        self.last_id = ""
        self.was_open = False
        self.delay = ReconnectDelay()
        self._limit = limit
        self._take = take
        self._until_message = self._allowance()

    def _allowance(self) -> TokenBucket:
        return TokenBucket(burst=2 * self._limit + _FILLER, rate=_FILLER_RATE)

    @property
    def headers(self) -> dict[str, str]:
        resume = {"last-event-id": self.last_id} if self.last_id else {}
        return {"accept": "text/event-stream", **resume}

    async def read(self, response: httpx2.Response) -> None:
        """Raises RemoteError."""
        self.was_open = True
        response.encoding = "utf-8-sig"  # Event streams are UTF-8, whatever the header says.
        assert isinstance(response.stream, AsyncIterable)
        response.stream = Body(self._metered(response.stream))
        try:
            async for event in httpx2.EventSource(response, self._limit + _FRAMING):
                is_new = event.id and event.id != self.last_id and event.id.isprintable()
                if is_new:
                    self.last_id = event.id.strip()
                if event.event == "message" and event.data:
                    self._until_message = self._allowance()
                    if is_new:
                        self.delay.reset()
                if event.retry is not None:
                    self.delay.asked = min(max(0, event.retry), _MAX_DELAY * 1000) / 1000
                self._take(event)
        except httpx2.SSEError:
            raise ReplyTooLargeError("it sent an event that is over the limit") from None

    async def _metered(self, chunks: AsyncIterable[bytes]) -> AsyncIterator[bytes]:
        async for chunk in chunks:
            if not self._until_message.take(len(chunk), trio.current_time()):
                raise FloodedError
            yield chunk
