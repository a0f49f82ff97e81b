"""This module relays HTTP/1.1 between the sandboxed program and one host.

Here the "client" is the program in the sandbox, and the "server" is the host.

1. Every request must name the host of the connection. Another site may share its address.
2. With a Swapper, each request gets the secret in place of its placeholder.
3. With a Swapper, no byte of a reply reaches the program before it has been scrubbed. A compressed
   reply is decompressed first, and one that cannot be searched is refused.
4. The caller owns and closes both streams.
"""

import contextlib
import math
import re
import weakref
from collections.abc import Awaitable, Callable
from urllib.parse import urlsplit

import h11
import trio

from mcpd_sandbox.egress.credentials import Swapper
from mcpd_sandbox.egress.inflating import Inflater
from mcpd_sandbox.egress.outbound import BlockedError
from mcpd_sandbox.egress.rules import canonical
from mcpd_sandbox.egress.scrubbing import ScrubbedStream, Scrubber
from mcpd_sandbox.egress.streams import CHUNK, finish, pump
from mcpd_sandbox.egress.websocket import ScrubbedFrames

_MAX_HEAD = 256 << 10
_BULK = 1 << 20  # h11 takes half the time over a body that comes in reads this large.
_FEW_SIDES = 16  # With more sides than this, stalled readers could hold much memory in such reads.
# A binary message can end in any byte, so only the host's silence shows that it is whole.
_QUIET = 0.5
_TEXTUAL = re.compile(rb"(?i)$|text/|.*(json|xml|javascript|yaml|urlencoded)")

Headers = list[tuple[bytes, bytes]]

_sides = weakref.WeakSet["_Side"]()


class _Side:
    def __init__(self, role: type[h11.CLIENT] | type[h11.SERVER], stream: trio.abc.Stream) -> None:
        self.http = h11.Connection(role, _MAX_HEAD)
        self.stream = stream
        self.unsent: list[bytes] = []
        _sides.add(self)

    async def receive(self) -> None:
        is_bulk = self.http.their_state is h11.SEND_BODY and len(_sides) <= _FEW_SIDES
        self.http.receive_data(bytes(await self.stream.receive_some(_BULK if is_bulk else CHUNK)))

    def put(self, event: h11.Event) -> None:
        self.unsent += self.http.send_with_data_passthrough(event) or ()

    async def flush(self) -> None:
        if self.unsent:
            data = b"".join(self.unsent)
            self.unsent = []
            await self.stream.send_all(data)


class HttpRelay:
    """Each direction has a task, so that bodies stream both ways at once."""

    def __init__(
        self, inner: trio.abc.Stream, outer: trio.abc.Stream, host: str, swapper: Swapper | None
    ) -> None:
        self._client = _Side(h11.SERVER, inner)
        self._server = _Side(h11.CLIENT, outer)
        self._host = host
        self._swapper = swapper
        self._inflater: Inflater | None = None
        self._body: ScrubbedStream
        self._is_binary_stream = False
        self._may_be_whole = False  # The host's last bytes may have ended a binary message.
        self._is_chunked = False
        self._is_websocket = False
        self._moved_on = trio.lowlevel.ParkingLot()

    async def requests(self) -> None:
        """Raises BlockedError or h11.ProtocolError."""
        await self._carry(self._client, self._server, self._on_request)
        if self._client.http.their_state is h11.SWITCHED_PROTOCOL:
            await self._server.stream.send_all(self._client.http.trailing_data[0])
            await pump(self._client.stream, self._server.stream)
        else:
            await finish(self._server.stream)

    async def responses(self) -> None:
        """Raises BlockedError or h11.ProtocolError."""
        await self._carry(self._server, self._client, self._on_response)
        if self._server.http.their_state is h11.SWITCHED_PROTOCOL:
            await self._relay_switched(self._server.http.trailing_data[0])

    async def _carry(
        self, source: _Side, sink: _Side, handle: Callable[[h11.Event], Awaitable[None]]
    ) -> None:
        while source.http.their_state is not h11.SWITCHED_PROTOCOL:
            event = source.http.next_event()
            if isinstance(event, h11.ConnectionClosed):
                break
            if isinstance(event, h11.Event):
                await handle(event)
                self._next_cycle()
                if source is self._server and self._client.http.our_state is h11.MUST_CLOSE:
                    break
            elif sink.unsent:
                await sink.flush()
            elif event is h11.PAUSED:
                await self._moved_on.park()
            elif source is self._server and self._may_be_whole:
                await self._receive_or_release()
            else:
                await source.receive()
        await sink.flush()

    async def _receive_or_release(self) -> None:
        self._may_be_whole = False
        with trio.move_on_after(_QUIET):
            await self._server.receive()
            return
        self._put_data(self._body.release())

    def _next_cycle(self) -> None:
        sides = self._client.http, self._server.http
        if all(side.our_state is h11.DONE and side.their_state is h11.DONE for side in sides):
            for side in sides:
                side.start_next_cycle()
        if self._moved_on:
            self._moved_on.unpark_all()

    async def _on_request(self, event: h11.Event) -> None:
        if isinstance(event, h11.Request):
            self._check_host(event)
            if event.http_version < b"1.1":  # h11 sends only HTTP/1.1.
                headers = [*event.headers.raw_items(), (b"Connection", b"close")]
                if all(name != b"host" for name, _ in event.headers):
                    headers.append((b"Host", self._host.encode()))
                event = h11.Request(method=event.method, target=event.target, headers=headers)
            if self._swapper:
                event = _with_secrets(event, self._swapper)
        self._server.put(event)

    def _check_host(self, request: h11.Request) -> None:
        named = [b"//" + value for name, value in request.headers if name == b"host"]
        if request.method == b"CONNECT":
            named.append(b"//" + request.target)
        elif request.target[:1] not in b"/*":
            named.append(request.target)
        for url in named:
            with contextlib.suppress(ValueError):
                if canonical(urlsplit(url.decode()).hostname or "") == self._host:
                    continue
            raise BlockedError("a request on it named another host")

    async def _on_response(self, event: h11.Event) -> None:
        swapper = self._swapper
        put = self._client.put
        self._may_be_whole = False
        if isinstance(event, h11.Response | h11.InformationalResponse):
            headers = event.headers.raw_items()
            reason = event.reason
            if swapper:
                scrub = swapper.scrubber.scrub
                self._begin_reply(dict(event.headers), swapper.scrubber)
                decoded = self._without_encoding(headers)
                headers = [(scrub(name), scrub(value)) for name, value in decoded]
                reason = scrub(reason)
            if event.http_version < b"1.1":  # h11 sends HTTP/1.1, which needs this header.
                headers.append((b"Connection", b"close"))
            put(type(event)(status_code=event.status_code, headers=headers, reason=reason))
        elif swapper is None:
            put(event)
        elif isinstance(event, h11.Data):
            data = bytes(event.data)
            for piece in self._inflater.feed(data) if self._inflater else [data]:
                if len(self._client.unsent) > 16:  # A small body can inflate to a huge one.
                    await self._client.flush()
                self._put_data(self._body.feed(piece))
            is_mid_chunk = self._is_chunked and not event.chunk_end
            is_mid_block = self._inflater and not self._inflater.is_flushed
            self._may_be_whole = self._is_binary_stream and not (is_mid_chunk or is_mid_block)
        elif self._inflater and self._inflater.is_mid_member:
            raise BlockedError("its compressed reply was cut off")
        else:  # The reply has ended. Its trailers are dropped.
            self._put_data(self._body.release())
            put(h11.EndOfMessage())

    def _put_data(self, data: bytes) -> None:
        if data:
            self._client.put(h11.Data(data))

    def _begin_reply(self, headers: dict[bytes, bytes], scrubber: Scrubber) -> None:
        self._body = ScrubbedStream(scrubber)
        is_text = _TEXTUAL.match(headers.get(b"content-type", b""))
        self._is_binary_stream = not is_text and b"content-length" not in headers
        self._is_chunked = b"transfer-encoding" in headers
        self._is_websocket = headers.get(b"upgrade", b"").lower() == b"websocket"

    def _without_encoding(self, headers: Headers) -> Headers:
        """The host was asked not to compress, but may have done so anyway."""
        named = [value.lower() for name, value in headers if name.lower() == b"content-encoding"]
        self._inflater = None
        if named in ([], [b"identity"]):
            return headers
        if named not in ([b"gzip"], [b"x-gzip"], [b"deflate"]):
            raise BlockedError("its reply has an encoding that cannot be searched for secrets")
        self._inflater = Inflater()
        return [h for h in headers if h[0].lower() not in (b"content-encoding", b"content-length")]

    async def _relay_switched(self, early: bytes) -> None:
        inner = self._client.stream
        outer = self._server.stream
        swapper = self._swapper
        if swapper is None:
            await inner.send_all(early)
            await pump(outer, inner)
        elif self._is_websocket:
            frames = ScrubbedFrames(swapper.scrubber)
            await inner.send_all(frames.feed(early))
            received = await outer.receive_some(CHUNK)
            while received:
                await inner.send_all(frames.feed(bytes(received)))
                received = await outer.receive_some(CHUNK)
        else:
            await self._relay_unknown_protocol(early)

    async def _relay_unknown_protocol(self, early: bytes) -> None:
        inner = self._client.stream
        outer = self._server.stream
        body = self._body
        # `data` is None when the host has been quiet, and empty when it has closed.
        data: bytes | None = early or bytes(await outer.receive_some(CHUNK))
        while data != b"":
            await inner.send_all(body.feed(data) if data else body.release())
            with trio.move_on_after(_QUIET if data else math.inf):
                data = None
                data = bytes(await outer.receive_some(CHUNK))
        await inner.send_all(body.release())


def _with_secrets(request: h11.Request, swapper: Swapper) -> h11.Request:
    target = swapper.target(request.target)
    headers = [
        (name, swapper.header(name, value, request.method))
        for name, value in request.headers.raw_items()
        if name.lower() not in (b"accept-encoding", b"sec-websocket-extensions")
    ]
    headers.append((b"Accept-Encoding", b"identity"))
    try:
        return h11.Request(method=request.method, target=target, headers=headers)
    except h11.LocalProtocolError:  # Its text would quote the secret.
        raise BlockedError("its secret holds characters that a header cannot") from None
