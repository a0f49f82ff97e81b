"""Relays HTTP/1.1, checking every request's host and, with a swapper, handling secrets."""

import contextlib
import weakref
import zlib
from collections.abc import Awaitable, Callable, Iterator
from urllib.parse import urlsplit

import h11
import trio

from mcpd_sandbox.egress.credentials import Swapper
from mcpd_sandbox.egress.outbound import Blocked
from mcpd_sandbox.egress.rules import canonical
from mcpd_sandbox.egress.streams import CHUNK, finish, pump

_MAX_HEAD = 256 << 10
_BULK = 1 << 20  # h11 takes half the time over a body that comes in reads this large
_FEW_SIDES = 16  # with more than these, stalled readers could tie up much memory in such reads
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS
_QUIET = 0.1  # after this, a WebSocket's last bytes are taken to be no secret's start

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
            data, self.unsent = b"".join(self.unsent), []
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
        self._inflater: zlib._Decompress | None = None
        self._is_mid_member = False
        self._moved_on = trio.lowlevel.ParkingLot()

    async def requests(self) -> None:
        """Raises Blocked or h11.ProtocolError."""
        await self._carry(self._client, self._server, self._on_request)
        if self._client.http.their_state is h11.SWITCHED_PROTOCOL:
            await self._server.stream.send_all(self._client.http.trailing_data[0])
            await pump(self._client.stream, self._server.stream)
        else:
            await finish(self._server.stream)

    async def responses(self) -> None:
        """Raises Blocked or h11.ProtocolError."""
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
            else:
                await source.receive()
        await sink.flush()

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
            if event.http_version < b"1.1":  # h11 speaks only 1.1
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
            raise Blocked("a request on it named another host")

    async def _on_response(self, event: h11.Event) -> None:
        swapper, put = self._swapper, self._client.put
        if isinstance(event, h11.Response | h11.InformationalResponse):
            headers, reason = event.headers.raw_items(), event.reason
            if swapper:
                decoded = self._without_encoding(headers)
                headers = [(swapper.scrub(name), swapper.scrub(value)) for name, value in decoded]
                reason = swapper.scrub(reason)
            if event.http_version < b"1.1":  # h11 speaks only 1.1, where this has to be said
                headers.append((b"Connection", b"close"))
            put(type(event)(status_code=event.status_code, headers=headers, reason=reason))
        elif swapper is None:
            put(event)
        elif isinstance(event, h11.Data):
            for piece in self._decoded(bytes(event.data)):
                if len(self._client.unsent) > 16:  # a small body can inflate to a huge one
                    await self._client.flush()
                if clean := swapper.scrub_stream(piece):
                    put(h11.Data(clean))
        elif self._is_mid_member:
            raise Blocked("its compressed reply was cut off")
        else:  # the end; any trailers are dropped
            if rest := swapper.rest():
                put(h11.Data(rest))
            put(h11.EndOfMessage())

    def _without_encoding(self, headers: Headers) -> Headers:
        """The host was asked not to compress, but may have done so anyway."""
        named = [value.lower() for name, value in headers if name.lower() == b"content-encoding"]
        self._inflater = None
        if named in ([], [b"identity"]):
            return headers
        if named not in ([b"gzip"], [b"x-gzip"], [b"deflate"]):
            raise Blocked("its reply has an encoding that cannot be searched for secrets")
        self._inflater = zlib.decompressobj(_GZIP_OR_ZLIB)
        return [h for h in headers if h[0].lower() not in (b"content-encoding", b"content-length")]

    def _decoded(self, data: bytes) -> Iterator[bytes]:
        if self._inflater is None:
            yield data
            return
        while True:
            try:
                piece = self._inflater.decompress(data, CHUNK)
            except zlib.error:
                raise Blocked("its compressed reply is damaged") from None
            yield piece
            data, self._is_mid_member = self._inflater.unconsumed_tail, not self._inflater.eof
            if self._inflater.eof:  # a gzip body may have several members
                data, self._inflater = self._inflater.unused_data, zlib.decompressobj(_GZIP_OR_ZLIB)
            if not data and (len(piece) < CHUNK or not self._is_mid_member):
                return

    async def _relay_switched(self, early: bytes) -> None:
        inner, outer, swapper = self._client.stream, self._server.stream, self._swapper
        if swapper is None:
            await inner.send_all(early)
            await pump(outer, inner)
            return
        data: bytes | None = early or bytes(await outer.receive_some(CHUNK))
        while data != b"":
            await inner.send_all(swapper.scrub_stream(data) if data else swapper.rest())
            with trio.move_on_after(_QUIET if data else float("inf")):
                data = None
                data = bytes(await outer.receive_some(CHUNK))
        await inner.send_all(swapper.rest())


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
    except h11.LocalProtocolError:  # whose text would quote the value
        raise Blocked("its secret holds characters that a header cannot") from None
