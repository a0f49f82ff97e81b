"""This module makes HTTP requests. Its connections pass the same checks as a sandbox's."""

import contextlib
import dataclasses
import re
import socket
import ssl
from collections.abc import AsyncIterable, AsyncIterator, Iterator
from typing import Any

import httpcore2
import httpx2
import trio

from mcpd import __version__
from mcpd.audit.records import Recorder
from mcpd.config.urls import is_loopback, target_of
from mcpd.confine.proxies import user_network
from mcpd.confine.system import SystemPaths
from mcpd.transports.remote.allowed_hosts import AllowedHosts
from mcpd.transports.remote.errors import (
    DeniedError,
    ExchangeError,
    ReplyTooLargeError,
    UnreachableError,
)
from mcpd_sandbox.egress.outbound import BlockedError, OutboundSettings, connect
from mcpd_sandbox.egress.rules import Target, canonical
from mcpd_sandbox.egress.trust import verifying_context

_MAX_DOCUMENT = 1 << 20
_FETCH_TIMEOUT = 15
_MAX_REDIRECTS = 5
_MAX_COOKIES = 50
_MAX_COOKIE_TEXT = 16 << 10  # One response may set this many bytes of cookies.
# Node and uvicorn close an idle connection after 5 s, and a call sent just then would be lost.
_KEEP_IDLE = 4
# A suspend or a change of network ends no stream, so TCP probes after this many silent seconds.
_PROBE_AFTER = 60


class HttpClient:
    """The owner closes the client after use. Its requests raise RemoteError."""

    def __init__(self, allowed: AllowedHosts, system: SystemPaths, record: Recorder) -> None:
        self.allowed = allowed
        # A load balancer may keep a session on one machine by a cookie. None is ever saved.
        self._cookies = httpx2.Cookies()
        user = user_network(system.network)
        outside = OutboundSettings(
            user.proxy, user.no_proxy, user.authorities, lambda: system.http_ports
        )
        self._pool = httpcore2.AsyncConnectionPool(
            ssl_context=verifying_context(user.authorities),
            max_connections=None,
            keepalive_expiry=_KEEP_IDLE,
            network_backend=_CheckedBackend(allowed, outside, record),
        )

    async def aclose(self) -> None:
        await self._pool.aclose()

    @contextlib.asynccontextmanager
    async def stream(self, request: httpx2.Request) -> AsyncIterator[httpx2.Response]:
        """Redirects are followed within one origin only, so no header or body leaves it."""
        url = request.url
        self.allowed.rule_for(str(url))
        request.headers.setdefault("user-agent", f"mcpd/{__version__}")
        request.headers["accept-encoding"] = "identity"
        for _ in range(_MAX_REDIRECTS):
            with _as_remote_errors():
                async with self._pool.stream(
                    request.method,
                    httpcore2.URL(
                        scheme=url.raw_scheme, host=url.raw_host, port=url.port, target=url.raw_path
                    ),
                    headers=self._headers_for(request, url),
                    content=request.content,
                ) as reply:
                    response = _response(request, reply)
                    self._keep_cookies(response)
                    if not _is_redirect(response):
                        yield response
                        return
                    await read_error_body(response)  # The connection can then be used again.
            url = within_origin(url, response.headers["location"])
        raise DeniedError("it redirects in a circle", "correct the unit's url")

    def _headers_for(self, request: httpx2.Request, url: httpx2.URL) -> list[tuple[bytes, bytes]]:
        """Return the request's headers, with the server's cookies after any of the unit's own."""
        if not self._cookies:
            return request.headers.raw
        bare = httpx2.Request(request.method, url)
        self._cookies.set_cookie_header(bare)
        headers = request.headers.copy()
        cookies = [*headers.get_list("cookie"), *bare.headers.get_list("cookie")]
        if cookies:
            headers["cookie"] = "; ".join(cookies)
        return headers.raw

    def _keep_cookies(self, response: httpx2.Response) -> None:
        offered = response.headers.get("set-cookie", "")
        if offered and len(offered) <= _MAX_COOKIE_TEXT and offered.isascii():
            if len(self._cookies) > _MAX_COOKIES:
                self._cookies.clear()
            self._cookies.extract_cookies(response)

    async def fetch(self, request: httpx2.Request, *, with_body: bool = True) -> httpx2.Response:
        """Read a small document whole."""
        with trio.move_on_after(_FETCH_TIMEOUT):
            async with self.stream(request) as response:
                content = await read(response, _MAX_DOCUMENT) if with_body else b""
                return httpx2.Response(
                    response.status_code, headers=response.headers, content=content, request=request
                )
        raise ExchangeError(f"{request.url.host} did not answer within {_FETCH_TIMEOUT} s")


async def read(response: httpx2.Response, limit: int) -> bytes:
    content = bytearray()
    async for chunk in response.aiter_bytes():
        content += chunk
        if len(content) > limit:
            raise ReplyTooLargeError(f"{response.url.host} sent over {limit:,} bytes")
    return bytes(content)


async def read_error_body(response: httpx2.Response, limit: int = _MAX_DOCUMENT) -> bytes:
    """Read the body of a refusal or a redirect. A proxy's overlong page counts as empty."""
    try:
        return await read(response, limit)
    except ReplyTooLargeError:
        return b""


def within_origin(base: httpx2.URL, reference: str) -> httpx2.URL:
    """Resolve `reference` against `base`. Raises DeniedError if it leads to another origin."""
    try:
        url = base.join(reference)
        target = target_of(str(url))
    except (ValueError, httpx2.InvalidURL) as error:
        cause = f"it points to an address that mcpd does not use: {error}"
        raise DeniedError(cause, "correct the unit's url") from None
    if (url.scheme, url.host, url.port) != (base.scheme, base.host, base.port):
        fix = "if you trust that server, write its address as the unit's url"
        raise DeniedError(f"it points to another server, {target}", fix)
    return url


def _response(request: httpx2.Request, reply: httpcore2.Response) -> httpx2.Response:
    """A body is never decompressed: a few bytes could then keep the daemon busy for hours."""
    assert isinstance(reply.stream, AsyncIterable)
    response = httpx2.Response(
        reply.status, headers=reply.headers, stream=Body(reply.stream), request=request
    )
    encoding = response.headers.pop("content-encoding", "").lower()
    if response.is_success and re.search(r"gzip|deflate|br|zstd", encoding):
        raise ExchangeError("it compressed its answer, although mcpd asked it not to")
    return response


def _is_redirect(response: httpx2.Response) -> bool:
    """After the other redirects of a POST, the server may have acted on it already."""
    keeps_method = response.request.method == "GET" or response.status_code in (307, 308)
    return response.has_redirect_location and keeps_method


@contextlib.contextmanager
def _as_remote_errors() -> Iterator[None]:
    try:
        yield
    except (trio.BrokenResourceError, trio.ClosedResourceError, httpcore2.RemoteProtocolError):
        raise ExchangeError("the connection broke") from None
    except httpcore2.LocalProtocolError:  # Its text quotes the header, so it is not shown.
        raise DeniedError("a header's value cannot be sent", "correct [headers]") from None


class Body(httpx2.AsyncByteStream):
    def __init__(self, chunks: AsyncIterable[bytes]) -> None:
        self._chunks = chunks

    def __aiter__(self) -> AsyncIterator[bytes]:
        return aiter(self._chunks)


class _CheckedBackend(httpcore2.AsyncNetworkBackend):
    def __init__(self, allowed: AllowedHosts, outside: OutboundSettings, record: Recorder) -> None:
        self._allowed = allowed
        self._outside = outside
        self._record = record

    async def connect_tcp(
        self, host: str, port: int, *_: object, **__: object
    ) -> httpcore2.AsyncNetworkStream:
        """The address that is checked is the one that is connected to, whatever DNS says later."""
        target = Target(canonical(host), port)
        rule = self._allowed.rule_for(str(httpx2.URL(scheme="https", host=host, port=port)))
        outside = self._outside
        if is_loopback(target.host):
            outside = dataclasses.replace(outside, proxy=None)
        try:
            stream = await connect(Target(host, port), rule, outside)
        except BlockedError as error:
            cause = f"the connection to {target} failed: {error}"
            self._record("egress", "refused", f"{target}: {error}")
            fix = "" if rule.is_exact else self._allowed.how_to_allow(target)
            raise UnreachableError(cause, fix) from None
        self._record("egress", "allowed", str(target))
        stream.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, True)
        stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, _PROBE_AFTER)
        stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, _PROBE_AFTER // 10)
        return _TlsCapableStream(stream)


class _TlsCapableStream(httpcore2.AsyncNetworkStream):
    """This stream has no timeouts of its own, because cancel scopes set them."""

    def __init__(self, stream: trio.SocketStream) -> None:
        self._socket = stream.socket
        self._stream: trio.abc.Stream = stream

    async def read(self, max_bytes: int, *_: object, **__: object) -> bytes:
        return bytes(await self._stream.receive_some(max_bytes))

    async def write(self, buffer: bytes, *_: object, **__: object) -> None:
        try:
            await self._stream.send_all(buffer)
        except trio.BrokenResourceError as error:  # The pool then looks for an early answer.
            raise httpcore2.WriteError from error

    async def aclose(self) -> None:
        await trio.aclose_forcefully(self._stream)

    async def start_tls(
        self,
        ssl_context: ssl.SSLContext,
        server_hostname: str | None = None,
        *_: object,
        **__: object,
    ) -> httpcore2.AsyncNetworkStream:
        tls = trio.SSLStream(
            self._stream, ssl_context, server_hostname=server_hostname, https_compatible=True
        )
        self._stream = tls
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(self._socket.close)
            try:
                await tls.do_handshake()
            except trio.BrokenResourceError as error:
                why = getattr(error.__cause__, "verify_message", "the handshake failed")
                raise UnreachableError(f"there is no TLS with {server_hostname}: {why}") from None
            on_failure.pop_all()
        return self

    def get_extra_info(self, info: str) -> Any:
        return self._socket.is_readable() if info == "is_readable" else None
