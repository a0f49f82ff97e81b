"""HTTP/1.1 over one connection: requests in turn, each answered whole or as an event stream."""

import collections
import socket
from collections.abc import Callable
from http import HTTPStatus

import httptools

from mcpd.daemon.peer import Peer
from mcpd.protocol.framing import MAX_CLIENT_MESSAGE, TOO_LARGE
from mcpd.protocol.messages import INVALID_REQUEST, RpcError, encode

MAX_HEAD = 64 << 10
MAX_PIPELINED = 64
HEAD_TIMEOUT = 10  # from connecting, or from a request's first byte
BODY_TIMEOUT = 60
IDLE_TIMEOUT = 300
KEEP_ALIVE = 15  # seconds between comments on a stream

_WORTH_NO_COPY = 64 << 10
_PHRASES = {status.value: status.phrase for status in HTTPStatus}
_STREAM = "content-type: text/event-stream\r\ncache-control: no-store\r\nx-accel-buffering: no\r\n"


class Refusal(Exception):
    """An answer that a request gets in place of being handled."""

    def __init__(self, status: int, text: str, headers: str = "") -> None:
        super().__init__(text)
        self.status = status
        self.headers = headers


class Exchange:
    """One request and its response."""

    def __init__(self, connection: "Connection") -> None:
        self.connection = connection
        self.method = ""
        self.target = b""
        self.headers: dict[str, str] = {}
        self.body: list[bytes] = []
        self.keep_alive = True
        self.extra_headers = ""
        self.streaming = False
        self.done = False
        self.handle: Callable[[], None] | None = None  # runs once the body is in
        self.on_end: Callable[[], None] | None = None  # by its response or a disconnect
        self.age = 0  # in ticks

    @property
    def accepts_streams(self) -> bool:
        accept = self.headers.get("accept", "*/*")
        return "text/event-stream" in accept or "*/*" in accept

    def tick(self) -> None:
        """A long wait turns into a stream of comments, or clients would time out."""
        self.age += 1
        if self.age % KEEP_ALIVE == 0 and self.accepts_streams:
            self.stream(b":\n\n")

    def respond(self, status: int, body: bytes = b"", media: str = "application/json") -> None:
        if not self.done:
            kind = f"content-type: {media}\r\n" if body else ""
            head = self._head(status, f"{kind}content-length: {len(body)}\r\n")
            for piece in (head, body) if len(body) > _WORTH_NO_COPY else (head + body,):
                self.connection.write(piece)
            self._finish()

    def refuse(self, refusal: Refusal) -> None:
        self.extra_headers += refusal.headers
        self.respond(refusal.status, encode(RpcError(INVALID_REQUEST, str(refusal)).response()))

    def event(self, data: bytes) -> None:
        self.stream(b"event: message\ndata: %b\n\n" % data)

    def stream(self, text: bytes) -> None:
        if not self.done:
            head = (
                b""
                if self.streaming
                else self._head(200, f"{_STREAM}transfer-encoding: chunked\r\n")
            )
            self.streaming = True
            self.connection.write(b"%b%x\r\n%b\r\n" % (head, len(text), text))

    def end_stream(self) -> None:
        if not self.streaming:
            self.stream(b":\n\n")
        if not self.done:
            self.connection.write(b"0\r\n\r\n")
            self._finish()

    def _head(self, status: int, headers: str) -> bytes:
        closing = "" if self.keep_alive else "connection: close\r\n"
        first = f"HTTP/1.1 {status} {_PHRASES[status]}\r\n"
        return f"{first}{headers}{self.extra_headers}{closing}\r\n".encode()

    def _finish(self) -> None:
        self.end()
        self.connection.advance()

    def end(self) -> None:
        on_end, self.done = self.on_end, True
        self.on_end = self.handle = None  # each closes a reference cycle
        if on_end:
            on_end()


class Connection:
    """The `on_*` methods are the parser's callbacks."""

    def __init__(self, connection: socket.socket, admit: Callable[[Exchange], None]) -> None:
        """`admit` sees each request's head, and either sets its `handle` or raises Refusal."""
        self._peer = Peer(connection, self._on_chunk)
        self.write = self._peer.wire.send
        self._admit = admit
        self._parser = httptools.HttpRequestParser(self)
        self._incoming: Exchange | None = None
        self._received = 0  # bytes of the incoming head, then of its body
        self._in_head = True
        self._queue = collections.deque[Exchange]()
        self._closing = False
        self._patience = HEAD_TIMEOUT  # in ticks

    async def run(self) -> None:
        try:
            with self._peer.running():
                await self._peer.wire.ended()
        finally:
            self._closing = True
            for exchange in list(self._queue):
                exchange.end()

    def close(self) -> None:
        self._peer.hang_up()

    def tick(self) -> None:
        """Called every second or so, in place of a timer for each request."""
        self._patience -= 1
        if self._closing and not self._peer.wire.queue:
            self.close()
        elif self._queue:
            self._queue[0].tick()
        elif self._patience < 0:
            if self._incoming and not self._closing:
                self._abort(Refusal(408, "the request came too slowly"))
            else:
                self.close()

    def _on_chunk(self, chunk: bytes) -> None:
        if self._closing:  # read on, since closing with data unread would reset the response away
            return
        self._received += len(chunk) * self._in_head
        try:
            self._parser.feed_data(chunk)
            if self._in_head and self._received > MAX_HEAD:
                self._abort(Refusal(431, f"the request's head is over {MAX_HEAD >> 10} KiB"))
        except httptools.HttpParserCallbackError as error:
            if not isinstance(error.__context__, Refusal):
                raise
            self._abort(error.__context__)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self._abort(Refusal(400, "this is not plain HTTP/1.1"))

    def _abort(self, refusal: Refusal) -> None:
        """Refuse the incoming request. What follows it in the stream cannot be trusted."""
        if self._queue:
            self.close()
            return
        exchange = self._incoming or Exchange(self)
        exchange.keep_alive = False
        self._queue.append(exchange)
        exchange.refuse(refusal)

    def advance(self) -> None:
        self._closing |= not self._queue.popleft().keep_alive
        if not self._incoming:
            self._patience = IDLE_TIMEOUT
        if self._closing:
            self._queue.clear()
            self._peer.wire.flush()
            if not self._peer.wire.queue:
                self._peer.shut(socket.SHUT_WR)
        elif self._queue:
            self._start(self._queue[0])

    def _start(self, exchange: Exchange) -> None:
        assert exchange.handle
        try:
            exchange.handle()
        except Refusal as refusal:
            exchange.refuse(refusal)

    def on_message_begin(self) -> None:
        self._incoming = Exchange(self)
        self._patience = HEAD_TIMEOUT

    def on_url(self, piece: bytes) -> None:
        assert self._incoming
        self._incoming.target += piece

    def on_header(self, name: bytes, value: bytes) -> None:
        assert self._incoming
        if not self._in_head:
            return  # a trailer comes after the checks
        headers, key = self._incoming.headers, name.decode("latin-1").lower()
        text = value.decode("latin-1").strip(" \t")
        # Joined as RFC 9110 says, which also makes a repeated Host or Mcp-Name fail its check.
        headers[key] = f"{headers[key]}, {text}" if key in headers else text

    def on_headers_complete(self) -> None:
        assert self._incoming
        exchange, self._in_head, self._received = self._incoming, False, 0
        exchange.method = self._parser.get_method().decode()
        exchange.keep_alive = self._parser.should_keep_alive()
        self._patience = BODY_TIMEOUT
        if len(self._queue) >= MAX_PIPELINED:
            raise Refusal(429, "too many pipelined requests")
        self._admit(exchange)
        if int(exchange.headers.get("content-length", 0)) > MAX_CLIENT_MESSAGE:
            raise Refusal(413, TOO_LARGE)
        if exchange.headers.get("expect") == "100-continue" and not self._queue:
            self.write(b"HTTP/1.1 100 Continue\r\n\r\n")

    def on_body(self, piece: bytes) -> None:
        assert self._incoming
        self._received += len(piece)
        if self._received > MAX_CLIENT_MESSAGE:
            raise Refusal(413, TOO_LARGE)
        self._incoming.body.append(piece)

    def on_message_complete(self) -> None:
        assert self._incoming
        self._queue.append(self._incoming)
        self._incoming, self._in_head, self._received = None, True, 0
        if len(self._queue) == 1 and not self._closing:
            self._start(self._queue[0])
