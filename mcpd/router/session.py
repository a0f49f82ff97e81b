"""The requests that are open between mcpd and one host, in both directions."""

import secrets
from collections.abc import Callable
from time import time
from typing import Protocol

import msgspec
from msgspec import Raw

from mcpd.audit.records import MAX_ARGUMENTS, MAX_TEXT, CallRecord
from mcpd.audit.writer import AuditLog
from mcpd.base.text import one_line
from mcpd.protocol.headers import Headers
from mcpd.protocol.messages import (
    INTERNAL_ERROR,
    INVALID_REQUEST,
    UNAVAILABLE,
    Fields,
    Id,
    Message,
    RpcError,
    failure,
    get,
    pack,
    raw,
)
from mcpd.protocol.revisions import ClientInfo
from mcpd.protocol.translate import stamp_result
from mcpd.router.caller import Caller, Watch
from mcpd.supervisor.pending import AwaitedRequest, NoReplyError

MAX_OPEN = 16384


class Channel(Protocol):
    """A way to the host. A request's channel gets its response, or else `abandon`."""

    def send(self, message: Message) -> None: ...
    def abandon(self) -> None: ...


class Session:
    """One space of request ids: a connection, a legacy HTTP session, or one modern POST."""

    def __init__(self, caller: Caller, channel: Channel, headers: Headers | None = None) -> None:
        self.caller = caller
        self.headers = headers  # of a modern POST
        self.channel = channel  # for what belongs to no request
        self.client: ClientInfo | None = None  # set by a legacy handshake
        self.watch = Watch(self.notify, {"tools", "prompts", "resources"})
        self.open: dict[Id, Request] = {}
        self._asked: dict[object, AwaitedRequest] = {}
        self._closed = False

    def notify(self, method: str, params: Fields) -> None:
        self.channel.send(Message(method=method, params=params or None))

    async def ask(self, method: str, params: Fields, about: "Request | None" = None) -> Fields:
        """Put a request to a legacy host, and return its result. Raises RpcError."""
        channel = about.channel if about else self.channel
        # Random, so that an answer meant for a daemon that has since restarted matches nothing.
        ident = "mcpd-" + secrets.token_hex(8)
        self._asked[ident] = exchange = AwaitedRequest()
        if self._closed:
            exchange.on_failure("the host has gone")
        channel.send(Message(ident, method, params))
        try:
            reply = await exchange.reply()
        except NoReplyError as error:
            raise RpcError(INTERNAL_ERROR, str(error)) from None
        finally:
            if self._asked.pop(ident, None):
                cancelled = pack(requestId=ident)
                channel.send(Message(method="notifications/cancelled", params=cancelled))
        if reply.result is None:
            code = get(reply.error, "code", int) or INTERNAL_ERROR
            text = get(reply.error, "message", str) or "the host gave no reason"
            raise RpcError(code, text, (reply.error or {}).get("data"))
        return reply.result

    def on_response(self, response: Message) -> None:
        if exchange := self._asked.pop(response.id, None):
            exchange.on_reply(response)

    def on_unreadable(self, error: RpcError) -> None:
        """If it was meant to answer a question, no better answer will come."""
        if exchange := self._asked.pop(error.ident, None):
            exchange.on_failure(f"the host sent an {error}")

    def give_up_asking(self) -> None:
        """The host will send nothing more."""
        self._closed = True
        while self._asked:
            self._asked.popitem()[1].on_failure("the host has gone")

    def close(self) -> None:
        for request in list(self.open.values()):
            request.cancel("the host has gone")
        self.give_up_asking()


class Request(msgspec.Struct, eq=False):
    """A host's request. Whatever is tried, it is answered at most once."""

    session: Session
    channel: Channel
    client: ClientInfo
    id: Id
    method: str
    params: Fields
    meta: Fields | None
    on_cancel: Callable[[str | None], None] | None = None
    audit: tuple[AuditLog, CallRecord] | None = None

    def __post_init__(self) -> None:
        """Raises RpcError if the session cannot take it."""
        others = self.session.open
        if len(others) >= MAX_OPEN:
            raise RpcError(UNAVAILABLE, f"this host has {MAX_OPEN:,} requests open already")
        if others.setdefault(self.id, self) is not self:
            raise RpcError(INVALID_REQUEST, "another open request has this id")

    @property
    def caller(self) -> Caller:
        return self.session.caller

    @property
    def is_open(self) -> bool:
        return self.session.open.get(self.id) is self

    def notify(self, method: str, params: Fields) -> None:
        if self.is_open:
            self.channel.send(Message(method=method, params=params))

    def record_in(self, audit_log: AuditLog, tool: str | None) -> None:
        """From here on it is a call of that unit, and whatever becomes of it is recorded."""
        caller = self.session.caller
        if self.client.info != caller.host_info:
            caller.recognise(self.client.info)
        size = len(self.params.get("arguments", b""))
        folder = str(caller.workspace) if caller.workspace else None
        record = CallRecord(time(), caller.host, folder, audit_log.unit, self.method, tool, size)
        self.audit = audit_log, record
        audit_log.begin(record)

    def record_arguments(self, redact: Callable[[bytes], bytes]) -> None:
        if self.audit and (given := self.params.get("arguments") or self.params.get("uri")):
            text = redact(bytes(given))
            self.audit[1].arguments = (
                Raw(text)
                if len(text) <= MAX_ARGUMENTS
                else raw(text[:MAX_ARGUMENTS].decode(errors="ignore") + "…")
            )

    def answer(self, result: Fields, outcome: str = "ok") -> None:
        stamp_result(result, self.method, self.client.revision)
        self.finish(Message(self.id, None, None, result), outcome)

    def reject(self, error: RpcError) -> None:
        self.finish(Message(self.id, error=error.fields()), "failed")

    def fail(self, cause: str, outcome: str = "failed") -> None:
        response = failure(self.id, self.method, self.params, cause)
        if response.result:
            stamp_result(response.result, self.method, self.client.revision)
        if self.audit and self.is_open:
            self.audit[1].detail = one_line(cause, MAX_TEXT)
        self.finish(response, outcome)

    def refuse(self, cause: str) -> None:
        self.fail(f"{cause} The request was not sent.", "refused")

    def finish(self, response: Message, outcome: str) -> None:
        if self.session.open.get(self.id) is self:
            del self.session.open[self.id]
            self.on_cancel = None  # breaks a cycle, so that no collection is needed
            self.channel.send(response)
            if self.audit:
                audit_log, record = self.audit
                body = response.result or response.error or {}
                audit_log.end(record, outcome, sum(map(len, body.values())))

    def cancel(self, reason: str | None) -> None:
        if self.is_open:
            del self.session.open[self.id]
            self.channel.abandon()
            if self.audit:
                self.audit[0].end(self.audit[1], "cancelled")
            if self.on_cancel:
                self.on_cancel(reason)
