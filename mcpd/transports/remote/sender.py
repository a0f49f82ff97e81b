"""An instance's outbox over HTTP: a task for each message, and what its failure means."""

import contextlib
import math
from collections.abc import Iterator

import trio
from msgspec import UNSET

from mcpd.base.text import one_line
from mcpd.protocol import parsing
from mcpd.protocol.messages import Message, get
from mcpd.supervisor.instance import FailureKind, Instance
from mcpd.transports.remote.access import Authorizer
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
from mcpd.transports.remote.events import Pacing
from mcpd.transports.remote.mirroring import Mirrors
from mcpd.transports.remote.session import HttpSession

_MAX_CALLS = 128  # each takes a connection; the rest wait their turn
_MAX_NOTICES = 16
_MAX_UNSENT_NOTICES = 10_000
_LINGER = 1  # for a stream to end after its answer, so that its connection can be used again


class HttpSender:
    _nursery: trio.Nursery

    def __init__(self, instance: Instance, access: Authorizer) -> None:
        self.backlog = 0
        self._mirrors = Mirrors(instance.note)
        self.link = HttpSession(instance, access, self._mirrors)
        self._instance = instance
        self._posts: dict[object, trio.CancelScope] = {}  # by ticket
        self._unsent: dict[object, None] = {}  # the tickets of hosts' requests that wait, in order
        self._calls = trio.CapacityLimiter(_MAX_CALLS)
        self._notices = trio.CapacityLimiter(_MAX_NOTICES)
        self._initialized: trio.Event | None = None  # nothing may overtake that notification

    async def run(self) -> None:
        """Until the instance is closed."""
        async with trio.open_nursery() as self._nursery:
            self._instance.outbox = self
            self._instance.connected.set()
            try:
                await self._instance.closed.wait()
            finally:
                self._nursery.cancel_scope.cancel()

    def send(self, data: bytes) -> None:
        message, instance = parsing.from_server(data), self._instance
        if message.method == "notifications/cancelled":
            if post := self._posts.get(get(message.params, "requestId", int)):
                post.cancel()
            if instance.is_modern:  # closing the connection says it
                return
        if self._nursery.cancel_scope.cancel_called:
            return
        self.backlog += len(data)
        if message.method == "notifications/initialized":
            self._initialized = trio.Event()
            self._nursery.start_soon(self._finish_opening, message, data, self._initialized)
        elif message.method is not None and message.id is not UNSET:
            self._posts[message.id] = trio.CancelScope()
            if (waiter := instance.find_pending(message.id)) and waiter.may_ask:
                self._unsent[message.id] = None
            self._nursery.start_soon(self._ask, message, data)
        elif self._notices.statistics().tasks_waiting < _MAX_UNSENT_NOTICES:
            self._nursery.start_soon(self._tell, message, data)
        else:
            instance.close(FailureKind.SERVER, "it stopped reading its input")

    def _receive(self, message: bytes) -> None:
        if len(message) > self._instance.limits.message:
            raise ReplyTooLargeError("it sent a message that is over the limit")
        # A host reads lines, and JSON over HTTP may be spread over several.
        self._instance.receive([self._instance.redact(message.replace(b"\n", b" "))])

    async def _tell(self, message: Message, data: bytes) -> None:
        with self._handling():
            async with self._notices:
                with trio.move_on_after(self._instance.limits.start_timeout):
                    await self.link.post(message, data, lambda _: None)
        self.backlog -= len(data)

    async def _finish_opening(self, message: Message, data: bytes, done: trio.Event) -> None:
        await self._tell(message, data)
        done.set()
        if not self.link.postbox:
            with self._handling():
                await self.link.listen(self._receive, self._on_error)

    async def _ask(self, request: Message, data: bytes) -> None:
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
        """A host's request, which is sent once at most."""
        async with self._calls:
            try:
                await self.link.confirm_session()
            except SessionExpiredError as error:
                self._on_error(error)
            if self._instance.exit_reason is None:  # or else another instance may have it by now
                del self._unsent[request.id]
                await self._exchange(request, data)

    async def _exchange(self, request: Message, data: bytes) -> None:
        instance, post = self._instance, self._posts[request.id]

        def take(message: bytes) -> None:
            if request.method == "tools/list" and instance.is_modern:
                message = self._mirrors.learn(message)
            self._receive(message)
            if not instance.find_pending(request.id) and post.deadline == math.inf:
                post.relative_deadline = _LINGER

        refusal = await self.link.post(request, data, take)
        if refusal and refusal.may_be_oldest and await self._nursery.start(self._listen_as_oldest):
            refusal = await self.link.post(request, data, take)
        if refusal:
            take(refusal.reply)
        elif not self.link.postbox and instance.find_pending(request.id) is not None:
            raise ExchangeError("its response ended without an answer")

    async def _listen_as_oldest(self, task_status: trio.TaskStatus[bool]) -> None:
        with self._handling():
            await self.link.listen_as_oldest(self._receive, lambda: task_status.started(True))
        if self.link.postbox:
            self._instance.close(FailureKind.OUTAGE, "its event stream ended")
        else:
            task_status.started(False)

    async def _subscribe(self, request: Message, data: bytes) -> None:
        """Proxies cut quiet streams. Listening changes nothing, so it is safe to ask again."""
        pacing = Pacing()
        while self._instance.find_pending(request.id) is not None:
            try:
                if refusal := await self.link.post(request, data, self._receive):
                    self._receive(refusal.reply)
            except (ExchangeError, UnreachableError) as error:
                self._on_error(error)
            await pacing.pause()

    @contextlib.contextmanager
    def _handling(self, upstream_id: object = None) -> Iterator[None]:
        try:
            yield
        except RemoteError as error:
            self._on_error(error, upstream_id)

    def _on_error(self, error: RemoteError, upstream_id: object = None) -> None:
        """It ends the request. It ends the instance only if that costs no other host's call."""
        instance = self._instance
        cause = one_line(instance.redact(str(error).encode(errors="replace")).decode())
        waiter = instance.forget(upstream_id)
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
                instance.close(FailureKind.SIGN_IN, cause)
            case DeniedError() if not instance.is_ready:
                instance.close(FailureKind.SETUP, cause)
            case _:
                instance.note(cause)
        if waiter and isinstance(error, UnreachableError | DeniedError):
            waiter.on_unsent(cause)
        elif waiter:
            waiter.on_failure(instance.exit_reason.cause if instance.exit_reason else cause)
