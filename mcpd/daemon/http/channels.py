"""Sends messages over HTTP: as JSON if the answer comes first, and else as an event stream."""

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


class GetStream:
    """This is a legacy session's GET stream. While it is closed, it keeps the latest messages."""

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


class PostResponse:
    """This answers one POST. In a legacy session, the GET stream takes what this cannot carry."""

    def __init__(self, exchange: Exchange, get_stream: GetStream | None) -> None:
        self._exchange = exchange
        self._get_stream = get_stream

    def send(self, message: Message) -> None:
        if message.method is None:
            status = 200
            if message.error and not self._get_stream:
                status = _MODERN_STATUS.get(get(message.error, "code", int), 200)
            self._finish(status, encode(message))
        elif not self._exchange.done and self._exchange.accepts_streams:
            self._exchange.event(encode(message))
        elif self._get_stream:
            self._get_stream.send(message)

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
