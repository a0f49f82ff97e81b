"""This module sends an instance's messages over HTTP, and decides what each failure means.

1. Each message has its own task, in the nursery of `run`. All end when the instance closes.
2. A client's request is posted at most once. Until then it is in `_unsent`, and if the session
   expires it is returned, so that another instance can take it.
3. No request overtakes `notifications/initialized`.
4. A failure ends its own request. It closes the instance only if the session is lost, the server
   misbehaves, or no other client's call is open.
"""

import contextlib
import math
from collections.abc import Iterator

import trio
from msgspec import UNSET

from mcpd.base.errors import McpdError
from mcpd.base.text import one_line
from mcpd.protocol import parsing
from mcpd.protocol.messages import Message, RpcError, encode, get
from mcpd.supervisor.instance import FailureKind, Instance
from mcpd.transports.remote.authorizer import Authorizer
from mcpd.transports.remote.errors import (
    DeniedError,
    ExchangeError,
    FloodedError,
    RemoteError,
    ReplyTooLargeError,
    SessionExpiredError,
    SignedOutError,
    UnreachableError,
)
from mcpd.transports.remote.events import ReconnectDelay
from mcpd.transports.remote.mirroring import Mirrors
from mcpd.transports.remote.session import HttpSession

_MAX_CALLS = 128  # Each call takes a connection. Further calls wait.
_MAX_NOTIFICATIONS = 16
_MAX_UNSENT_NOTIFICATIONS = 10_000
_LINGER = 1  # A stream gets this long to end after its answer, so that its connection is reused.


def _with_id(answer: bytes, request: Message) -> bytes:
    """An error without an id can only be for the request whose response holds it."""
    with contextlib.suppress(RpcError):
        reply = parsing.from_server(answer)
        if reply.error is not None and reply.id in (None, UNSET):
            return encode(Message(request.id, error=reply.error))
    return answer


class HttpSender:
    _nursery: trio.Nursery

    def __init__(self, instance: Instance, authorizer: Authorizer) -> None:
        self.backlog = 0
        self._mirrors = Mirrors(instance.note)
        self.session = HttpSession(instance, authorizer, self._mirrors)
        self._instance = instance
        self._posts: dict[object, trio.CancelScope] = {}  # The keys are upstream ids.
        self._unsent: dict[object, None] = {}  # This is an ordered set of upstream ids.
        self._calls = trio.CapacityLimiter(_MAX_CALLS)
        self._notifications = trio.CapacityLimiter(_MAX_NOTIFICATIONS)
        self._initialized: trio.Event | None = None

    async def run(self) -> None:
        """Send messages until the instance is closed."""
        async with trio.open_nursery() as self._nursery:
            self._instance.outbox = self
            self._instance.connected.set()
            try:
                await self._instance.closed.wait()
            finally:
                self._nursery.cancel_scope.cancel()

    def send(self, data: bytes) -> None:
        message = parsing.from_server(data)
        instance = self._instance
        if message.method == "notifications/cancelled":
            post = self._posts.get(get(message.params, "requestId", int))
            if post:
                post.cancel()
            if instance.is_modern:  # Closing the connection is what cancels a modern request.
                return
        if self._nursery.cancel_scope.cancel_called:
            return
        self.backlog += len(data)
        if message.method == "notifications/initialized":
            self._initialized = trio.Event()
            self._nursery.start_soon(self._finish_handshake, message, data, self._initialized)
        elif message.method is not None and message.id is not UNSET:
            self._posts[message.id] = trio.CancelScope()
            pending = instance.find_pending(message.id)
            if pending and pending.may_ask:
                self._unsent[message.id] = None
            self._nursery.start_soon(self._request, message, data)
        elif self._notifications.statistics().tasks_waiting < _MAX_UNSENT_NOTIFICATIONS:
            self._nursery.start_soon(self._notify, message, data)
        else:
            instance.close(FailureKind.SERVER, "it stopped reading its input")

    def _receive(self, message: bytes) -> None:
        if len(message) > self._instance.limits.message:
            raise ReplyTooLargeError("it sent a message that is over the limit")
        # A client reads lines, and JSON over HTTP may be spread over several.
        self._instance.receive([self._instance.redact(message.replace(b"\n", b" "))])

    async def _notify(self, message: Message, data: bytes) -> None:
        with self._handling():
            async with self._notifications:
                with trio.move_on_after(self._instance.limits.start_timeout):
                    await self.session.post(message, data, lambda _: None)
        self.backlog -= len(data)

    async def _finish_handshake(self, message: Message, data: bytes, done: trio.Event) -> None:
        await self._notify(message, data)
        done.set()
        if not self.session.post_url:
            with self._handling():
                await self.session.listen(self._receive, self._on_error)

    async def _request(self, request: Message, data: bytes) -> None:
        with self._posts[request.id], self._handling(request.id):
            if self._initialized is not None:
                await self._initialized.wait()
            if request.method == "subscriptions/listen":
                await self._subscribe(request, data)
            elif request.id in self._unsent:
                await self._call(request, data)
            else:
                await self._exchange(request, data)
        self._unsent.pop(request.id, None)
        del self._posts[request.id]
        self.backlog -= len(data)

    async def _call(self, request: Message, data: bytes) -> None:
        """Send a client's request, at most once."""
        async with self._calls:
            try:
                await self.session.confirm_session()
            except SessionExpiredError as error:
                self._on_error(error)
            if self._instance.exit_reason is None:  # Otherwise another instance may have it now.
                del self._unsent[request.id]
                await self._exchange(request, data)

    async def _exchange(self, request: Message, data: bytes) -> None:
        instance = self._instance
        post = self._posts[request.id]

        def take(message: bytes) -> None:
            if request.method == "tools/list" and instance.is_modern:
                message = self._mirrors.learn(message)
            if b'"error"' in message and not self.session.post_url:
                message = _with_id(message, request)
            self._receive(message)
            if not instance.find_pending(request.id) and post.deadline == math.inf:
                post.relative_deadline = _LINGER

        refusal = await self.session.post(request, data, take)
        if refusal and refusal.may_be_sse and await self._nursery.start(self._listen_over_sse):
            refusal = await self.session.post(request, data, take)
        if refusal:
            take(refusal.reply)
        elif not self.session.post_url and instance.find_pending(request.id) is not None:
            raise ExchangeError("its response ended without an answer")

    async def _listen_over_sse(self, task_status: trio.TaskStatus[bool]) -> None:
        with self._handling():
            await self.session.listen_over_sse(self._receive, lambda: task_status.started(True))
        if self.session.post_url:
            self._instance.close(FailureKind.OUTAGE, "its event stream ended")
        else:
            task_status.started(False)

    async def _subscribe(self, request: Message, data: bytes) -> None:
        """Proxies cut quiet streams. Listening changes nothing, so it is safe to ask again."""
        delay = ReconnectDelay()
        while self._instance.find_pending(request.id) is not None:
            try:
                refusal = await self.session.post(request, data, self._receive)
                if refusal:
                    self._receive(refusal.reply)
            except (ExchangeError, UnreachableError) as error:
                self._on_error(error)
            await delay.pause()

    @contextlib.contextmanager
    def _handling(self, upstream_id: object = None) -> Iterator[None]:
        try:
            yield
        except RemoteError as error:
            self._on_error(error, upstream_id)

    def _redact(self, text: str) -> str:
        return one_line(self._instance.redact(text.encode(errors="replace")).decode())

    def _on_error(self, error: RemoteError, upstream_id: object = None) -> None:
        """End the request, and close the instance where rule 4 says so."""
        instance = self._instance
        redacted = McpdError(self._redact(error.cause), self._redact(error.fix))
        cause = str(redacted)
        pending = instance.forget(upstream_id)
        is_idle = not any(each.may_ask for each in instance.open_requests)
        match error:
            case ReplyTooLargeError():
                instance.refuse_oversized()
            case FloodedError():
                instance.close(FailureKind.SERVER, cause)
            case SessionExpiredError():
                unsent = [instance.forget(each) for each in self._unsent]
                instance.close(FailureKind.OUTAGE, cause)
                for each in filter(None, unsent):
                    each.on_returned(cause)
            case UnreachableError() if is_idle:
                instance.close(FailureKind.OUTAGE, cause)
            case SignedOutError() if is_idle:
                instance.close(FailureKind.SIGN_IN, cause, error=redacted)
            case DeniedError() if not instance.is_ready:
                instance.close(FailureKind.SETUP, cause, error=redacted)
            case _:
                instance.note(cause)
        if pending and isinstance(error, UnreachableError | DeniedError):
            pending.on_unsent(cause)
        elif pending:
            pending.on_failure(instance.exit_reason.cause if instance.exit_reason else cause)
