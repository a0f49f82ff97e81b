"""This module holds the session with one server, in the variant of HTTP that it speaks.

1. With a modern server, each request stands alone.
2. A legacy server may issue a session id, and keep a stream open for its own messages.
3. The HTTP+SSE transport of 2024-11-05 has only that stream. Its first event names the URL to which
   messages are posted.
4. A request is never posted again once the server may have acted on it. If its stream breaks, a GET
   asks for the rest of the answer.
"""

import contextlib
import re
from collections.abc import Callable
from typing import NamedTuple

import httpx2
import msgspec
import trio

from mcpd.protocol.messages import UNAVAILABLE, Fields, Message, encode, get, pack
from mcpd.supervisor.instance import Instance
from mcpd.transports.remote import http_client
from mcpd.transports.remote.authorizer import Authorizer
from mcpd.transports.remote.errors import (
    DeniedError,
    ExchangeError,
    SessionExpiredError,
    UnreachableError,
)
from mcpd.transports.remote.events import Events, has_events
from mcpd.transports.remote.mirroring import Mirrors

_HANDSHAKES = ("server/discover", "initialize")
_MAYBE_SSE = (400, 404, 405)
_OUT_OF_SERVICE = (408, 429, 502, 503, 504)
# The protocol asks for a 404. Servers that follow the TypeScript SDK's examples send a 400.
_NO_SESSION = re.compile(rb"(?i)session[ -]?id|not initialized|session (not found|expired)")
QUIET = 2  # After this many seconds, a session may have ended unnoticed.
_PING_TIMEOUT = 3  # A busy server may answer no ping.
_PING_LINGER = 0.05  # The ping's stream gets this long to end, so that its connection is reused.
_PING = Message("mcpd-session", "ping", {})

OnMessage = Callable[[bytes], None]


class HttpRefusal(NamedTuple):
    reply: bytes  # This is the error with the request's id, which servers often leave out.
    may_be_sse: bool


class HttpSession:
    """Its methods raise RemoteError."""

    def __init__(self, instance: Instance, authorizer: Authorizer, mirrors: Mirrors) -> None:
        self.post_url: httpx2.URL | None = None  # Only the HTTP+SSE transport has this.
        self._instance = instance
        self._authorizer = authorizer
        self._mirrors = mirrors
        self._url = authorizer.server.url
        self._limit = instance.limits.message
        self._session: str | None = None
        self._is_listening = False  # If so, the stream's end shows that the session has ended.
        self._trusted_until = 0.0
        self._confirming = trio.Lock()

    def _headers(self, message: Message | None = None) -> dict[str, str]:
        method = message and message.method
        if message and (self._instance.is_modern or method == "server/discover"):
            return self._mirrors.headers(message)
        if method == "initialize":
            return {}
        session = {"mcp-session-id": self._session} if self._session else {}
        return {"mcp-protocol-version": self._instance.server_info.revision, **session}

    def _events(self, take: OnMessage) -> Events:
        def on_event(event: httpx2.ServerSentEvent) -> None:
            if event.event == "message" and event.data:
                take(event.data.encode())

        return Events(self._limit, on_event)

    async def post(self, message: Message, body: bytes, take: OnMessage) -> HttpRefusal | None:
        """Give `take` all that comes back, unless the message is refused."""
        events = self._events(take)
        url = self.post_url or self._url
        try:
            async with self._authorizer.open("POST", url, self._headers(message), body) as response:
                if not response.is_success:
                    return await self._refusal(message, response)
                self._trusted_until = trio.current_time() + QUIET
                if message.method == "initialize":
                    self._session = response.headers.get("mcp-session-id")
                if has_events(response):
                    await events.read(response)
                else:
                    content = await http_client.read(response, self._limit)
                    if content and not self.post_url:
                        take(content)
        except ExchangeError:
            if not self._can_resume(message, events):
                raise
        await self._resume(message, events)
        return None

    async def _resume(self, message: Message, events: Events) -> None:
        while self._can_resume(message, events):
            await events.delay.pause()
            try:
                if not await self._get(events):
                    break
            except ExchangeError:
                continue
            except (UnreachableError, DeniedError) as error:
                # Only the GET failed. The request itself was sent.
                raise ExchangeError(error.cause, error.fix) from None

    async def confirm_session(self) -> None:
        """Ping a quiet session, so that no call is lost to a session that has ended."""
        if not self._session or self._is_listening:
            return
        async with self._confirming:
            if trio.current_time() >= self._trusted_until:
                await self._ping()
                self._trusted_until = trio.current_time() + QUIET

    async def _ping(self) -> None:
        def on_answer(_: bytes) -> None:
            timeout.deadline = min(timeout.deadline, trio.current_time() + _PING_LINGER)

        with trio.move_on_after(_PING_TIMEOUT) as timeout, contextlib.suppress(ExchangeError):
            await self.post(_PING, encode(_PING), on_answer)

    def _can_resume(self, message: Message, events: Events) -> bool:
        """Resuming asks for the rest of an answer, and does not repeat the request."""
        is_open = message.method is not None and self._instance.find_pending(message.id) is not None
        return is_open and bool(events.last_id) and not self._instance.is_modern

    async def _refusal(self, request: Message, response: httpx2.Response) -> HttpRefusal:
        status = response.status_code
        error = None
        body = await self._check_session(response)
        with contextlib.suppress(msgspec.DecodeError, UnicodeError, RecursionError):
            error = get(msgspec.json.decode(body, type=Fields), "error", Fields)
        cause = f"HTTP {status} {httpx2.codes.get_reason_phrase(status)}".rstrip()
        if get(error, "code", int) is None:
            error = pack(code=UNAVAILABLE, message=cause) if request.method in _HANDSHAKES else None
        if not (error and request.method and request.id) or status in _OUT_OF_SERVICE:
            raise ExchangeError(f"it answered with {cause}")
        is_unknown = request.method == "initialize" and status in _MAYBE_SSE
        return HttpRefusal(
            encode(Message(request.id, error=error)), is_unknown and not self.post_url
        )

    async def _check_session(self, refusal: httpx2.Response) -> bytes:
        """Return the refusal's body. Raises SessionExpiredError if the session has ended."""
        body = await http_client.read_error_body(refusal, self._limit)
        is_unknown = refusal.status_code == 400 and _NO_SESSION.search(body[:4096])
        if (self._session or self.post_url) and (refusal.status_code == 404 or is_unknown):
            raise SessionExpiredError
        return body

    async def _get(self, events: Events, on_open: Callable[[], None] = lambda: None) -> bool:
        """Read a stream to its end. Return False if the server offers none."""
        headers = self._headers() | events.headers
        async with self._authorizer.open("GET", self._url, headers) as response:
            if has_events(response):
                on_open()
                await events.read(response)
                return True
            if response.is_server_error or response.status_code in (*_OUT_OF_SERVICE, 409):
                raise ExchangeError(f"it answered with HTTP {response.status_code}")
            if events.was_open:  # Otherwise a 404 may only mean that there is no such route.
                await self._check_session(response)
            return False

    async def listen(
        self, take: OnMessage, on_unreachable: Callable[[UnreachableError], None]
    ) -> None:
        """Keep a legacy server's own stream open, for as long as it offers one."""

        def on_open() -> None:
            self._is_listening = True

        events = self._events(take)
        while True:
            try:
                if not await self._get(events, on_open):
                    return
            except UnreachableError as error:
                on_unreachable(error)
            except ExchangeError:
                pass
            except DeniedError:  # Calls may still work. If they do not, they report the cause.
                return
            finally:
                self._is_listening = False
            await events.delay.pause()

    async def listen_over_sse(self, take: OnMessage, on_post_url: Callable[[], None]) -> None:
        """Read the stream of the HTTP+SSE transport. Return when it ends, or if there is none."""

        def on_event(event: httpx2.ServerSentEvent) -> None:
            if event.event == "endpoint" and not self.post_url:
                self.post_url = http_client.within_origin(self._url, event.data.strip())
                on_post_url()
            elif event.event == "message" and event.data and self.post_url:
                take(event.data.encode())

        events = Events(self._limit, on_event)
        with contextlib.suppress(ExchangeError):
            async with self._authorizer.open("GET", self._url, events.headers) as response:
                if has_events(response):
                    await events.read(response)

    async def end_session(self) -> None:
        if self._session:
            async with self._authorizer.open("DELETE", self._url, self._headers()):
                pass
