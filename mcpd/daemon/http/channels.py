"""Messages as HTTP responses: JSON if the answer comes first, and otherwise an event stream."""

import collections

from mcpd.daemon.http.connection import Exchange
from mcpd.protocol import messages
from mcpd.protocol.messages import Message, encode, get

MAX_HELD = 256

_MODERN_STATUS: dict[int | None, int] = {
    messages.PARSE_ERROR: 400,
    messages.INVALID_REQUEST: 400,
    messages.METHOD_NOT_FOUND: 404,
    messages.INVALID_PARAMS: 400,
    messages.HEADER_MISMATCH: 400,
    messages.MISSING_CAPABILITY: 400,
    messages.UNSUPPORTED_VERSION: 400,
}


class Standing:
    """A legacy session's GET stream. It holds the latest messages while none is open."""

    def __init__(self) -> None:
        self._exchange: Exchange | None = None
        self._held = collections.deque[Message](maxlen=MAX_HELD)

    @property
    def is_open(self) -> bool:
        return self._exchange is not None and not self._exchange.done

    def open(self, exchange: Exchange) -> None:
        self.abandon()
        self._exchange = exchange
        exchange.stream(b":\n\n")
        while self._held:
            self.send(self._held.popleft())

    def send(self, message: Message) -> None:
        if self._exchange and not self._exchange.done:
            self._exchange.event(encode(message))
        else:
            self._held.append(message)

    def abandon(self) -> None:
        if self._exchange:
            self._exchange.end_stream()


class Reply:
    """The response to one POST. A legacy one has a standing stream for what it cannot carry."""

    def __init__(self, exchange: Exchange, standing: Standing | None) -> None:
        self._exchange = exchange
        self._standing = standing

    def send(self, message: Message) -> None:
        if message.method is None:
            is_modern_error = message.error and not self._standing
            code = get(message.error, "code", int) if is_modern_error else None
            self._finish(_MODERN_STATUS.get(code, 200), encode(message))
        elif not self._exchange.done and self._exchange.accepts_streams:
            self._exchange.event(encode(message))
        elif self._standing:
            self._standing.send(message)

    def send_batch(self, responses: list[Message]) -> None:
        if responses:
            self._finish(200, encode(responses))
        else:
            self.abandon()

    def _finish(self, status: int, body: bytes) -> None:
        if self._exchange.streaming:
            self._exchange.event(body)
            self._exchange.end_stream()
        else:
            self._exchange.respond(status, body)

    def abandon(self) -> None:
        if self._exchange.streaming:
            self._exchange.end_stream()
        else:
            self._exchange.respond(202)
