"""Speaks HTTP/1.1 on one connection. It knows nothing of MCP sessions.

An `Exchange` is one request with its response, which is either whole or an event stream.

1. `admit` sees each request's head before its body is read, so a stranger cannot fill the memory.
2. Complete requests wait in a queue, and only the first is handled. So responses keep their order.
3. An exchange ends once: by its response, or when the connection ends. Writes after that are
   ignored.
4. After a malformed or refused head, the connection is closed, since the rest cannot be trusted.
5. There is no timer for each request. The server calls `tick` about once a second.
"""

import collections
import socket
from collections.abc import Callable
from http import HTTPStatus

import httptools

from mcpd.base.errors import McpdError
from mcpd.daemon.peer import Peer
from mcpd.protocol.framing import MAX_CLIENT_MESSAGE, TOO_LARGE
from mcpd.protocol.messages import INVALID_REQUEST, RpcError, encode

MAX_HEAD = 64 << 10
MAX_PIPELINED = 64
HEAD_TIMEOUT = 10  # It counts from the connection, or from a request's first byte.
BODY_TIMEOUT = 60
IDLE_TIMEOUT = 300
KEEP_ALIVE = 15  # A stream gets a comment at this interval.

_MAX_JOINED = 64 << 10  # A larger body is not worth copying to join it with its head.
_PHRASES = {status.value: status.phrase for status in HTTPStatus}
_STREAM = "content-type: text/event-stream\r\ncache-control: no-store\r\nx-accel-buffering: no\r\n"


class HttpError(McpdError):
    """A request must be refused with this HTTP status."""

    def __init__(self, status: int, cause: str, headers: str = "") -> None:
        super().__init__(cause)
        self.status = status
        self.headers = headers


class Exchange:
    def __init__(self, connection: "HttpConnection") -> None:
        self.connection = connection
        self.method = ""
        self.target = b""
        self.headers: dict[str, str] = {}
        self.body: list[bytes] = []
        self.keep_alive = True
        self.extra_headers = ""
        self.streaming = False
        self.done = False
        self.handle: Callable[[], None] | None = None  # It runs once the body has arrived.
        self.on_end: Callable[[], None] | None = None  # It runs once, however this ends.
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
        if self.done:
            return
        content_type = f"content-type: {media}\r\n" if body else ""
        head = self._head(status, f"{content_type}content-length: {len(body)}\r\n")
        if len(body) > _MAX_JOINED:
            self.connection.write(head)
            self.connection.write(body)
        else:
            self.connection.write(head + body)
        self._finish()

    def refuse(self, error: HttpError) -> None:
        self.extra_headers += error.headers
        self.respond(error.status, encode(RpcError(INVALID_REQUEST, str(error)).response()))

    def event(self, data: bytes) -> None:
        self.stream(b"event: message\ndata: %b\n\n" % data)

    def stream(self, text: bytes) -> None:
        if self.done:
            return
        head = b""
        if not self.streaming:
            self.streaming = True
            head = self._head(200, f"{_STREAM}transfer-encoding: chunked\r\n")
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
        self.done = True
        on_end = self.on_end
        self.on_end = self.handle = None  # Each of these is part of a reference cycle.
        if on_end:
            on_end()


class HttpConnection:
    """The `on_*` methods are the parser's callbacks."""

    def __init__(self, connection: socket.socket, admit: Callable[[Exchange], None]) -> None:
        """`admit` sees each request's head, and either sets its `handle` or raises HttpError."""
        self._peer = Peer(connection, self._on_chunk)
        self.write = self._peer.wire.send
        self._admit = admit
        self._parser = httptools.HttpRequestParser(self)
        self._incoming: Exchange | None = None
        self._received = 0  # bytes of the incoming head, then of its body
        self._in_head = True
        self._queue = collections.deque[Exchange]()
        self._closing = False
        self._ticks_left = HEAD_TIMEOUT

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
        self._ticks_left -= 1
        if self._closing and not self._peer.wire.queue:
            self.close()
        elif self._queue:
            self._queue[0].tick()
        elif self._ticks_left < 0:
            if self._incoming and not self._closing:
                self._abort(HttpError(408, "the request came too slowly"))
            else:
                self.close()

    def _on_chunk(self, chunk: bytes) -> None:
        if self._closing:  # Closing with unread data would make TCP discard the response.
            return
        if self._in_head:
            self._received += len(chunk)
        try:
            self._parser.feed_data(chunk)
            if self._in_head and self._received > MAX_HEAD:
                self._abort(HttpError(431, f"the request's head is over {MAX_HEAD >> 10} KiB"))
        except httptools.HttpParserCallbackError as error:
            if not isinstance(error.__context__, HttpError):
                raise
            self._abort(error.__context__)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self._abort(HttpError(400, "this is not plain HTTP/1.1"))

    def _abort(self, error: HttpError) -> None:
        """Refuse the incoming request. What follows it in the stream cannot be trusted."""
        if self._queue:
            self.close()
            return
        exchange = self._incoming or Exchange(self)
        exchange.keep_alive = False
        self._queue.append(exchange)
        exchange.refuse(error)

    def advance(self) -> None:
        """Go on to the next request, after the first one in the queue has been answered."""
        answered = self._queue.popleft()
        if not answered.keep_alive:
            self._closing = True
        if not self._incoming:
            self._ticks_left = IDLE_TIMEOUT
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
        except HttpError as error:
            exchange.refuse(error)

    def on_message_begin(self) -> None:
        self._incoming = Exchange(self)
        self._ticks_left = HEAD_TIMEOUT

    def on_url(self, piece: bytes) -> None:
        assert self._incoming
        self._incoming.target += piece

    def on_header(self, name: bytes, value: bytes) -> None:
        assert self._incoming
        if not self._in_head:
            return  # This is a trailer, which would come after the access check.
        headers = self._incoming.headers
        key = name.decode("latin-1").lower()
        text = value.decode("latin-1").strip(" \t")
        # RFC 9110 joins repeated headers. So a repeated Host or Mcp-Name fails its check.
        headers[key] = f"{headers[key]}, {text}" if key in headers else text

    def on_headers_complete(self) -> None:
        assert self._incoming
        exchange = self._incoming
        self._in_head = False
        self._received = 0
        exchange.method = self._parser.get_method().decode()
        exchange.keep_alive = self._parser.should_keep_alive()
        self._ticks_left = BODY_TIMEOUT
        if len(self._queue) >= MAX_PIPELINED:
            raise HttpError(429, "too many pipelined requests")
        self._admit(exchange)
        if int(exchange.headers.get("content-length", 0)) > MAX_CLIENT_MESSAGE:
            raise HttpError(413, TOO_LARGE)
        if exchange.headers.get("expect") == "100-continue" and not self._queue:
            self.write(b"HTTP/1.1 100 Continue\r\n\r\n")

    def on_body(self, piece: bytes) -> None:
        assert self._incoming
        self._received += len(piece)
        if self._received > MAX_CLIENT_MESSAGE:
            raise HttpError(413, TOO_LARGE)
        self._incoming.body.append(piece)

    def on_message_complete(self) -> None:
        assert self._incoming
        self._queue.append(self._incoming)
        self._incoming = None
        self._in_head = True
        self._received = 0
        if len(self._queue) == 1 and not self._closing:
            self._start(self._queue[0])
