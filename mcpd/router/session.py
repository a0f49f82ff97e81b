"""The requests that are open between mcpd and one client, in both directions.

A client must get exactly one answer to each request, unless it cancels the request. Many things
can try to answer: the server, a timeout, a rule, a crash. These rules let only the first succeed:

1. A request is open exactly while it is in its session's `open` table.
2. It enters that table when it is created. Only `Request.finish` and `Request.cancel` remove it.
3. Both do nothing to a request that is no longer open, so any code may call them at any time.
4. Both end the request's audit record, so each recorded call has one outcome.
"""

import secrets
from collections.abc import Callable
from time import time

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
from mcpd.router.caller import Caller, Channel, Watch
from mcpd.supervisor.pending import AwaitedRequest, NoReplyError

MAX_OPEN = 16384
_GONE = "the client has gone"


class Session:
    """One space of request ids: a connection, a legacy HTTP session, or one modern POST."""

    def __init__(self, caller: Caller, channel: Channel, headers: Headers | None = None) -> None:
        self.caller = caller
        self.headers = headers  # Only a modern POST has these.
        self.channel = channel  # It carries the messages that belong to no request.
        self.client: ClientInfo | None = None  # A legacy handshake sets this.
        self.watch = Watch(self.notify, {"tools", "prompts", "resources"})
        self.open: dict[Id, Request] = {}
        self._questions: dict[object, AwaitedRequest] = {}
        self._can_answer = True

    def initialize(self, client: ClientInfo) -> None:
        """Make this the caller's legacy session. Raises RpcError the second time."""
        if self.client:
            raise RpcError(INVALID_REQUEST, "this session is initialized already")
        self.set_client(client)
        self.caller.add_watch(self.watch)

    def set_client(self, client: ClientInfo) -> None:
        self.client = client
        self.caller.set_client(client, self)

    def notify(self, method: str, params: Fields) -> None:
        self.channel.send(Message(method=method, params=params or None))

    async def ask(self, method: str, params: Fields, channel: Channel | None = None) -> Fields:
        """Send a request to a legacy client, and return its result. Raises RpcError."""
        channel = channel or self.channel
        # The id is random, so an answer meant for an earlier daemon matches nothing.
        ident = "mcpd-" + secrets.token_hex(8)
        question = AwaitedRequest()
        self._questions[ident] = question
        if not self._can_answer:
            question.on_failure(_GONE)
        channel.send(Message(ident, method, params))
        try:
            reply = await question.reply()
        except NoReplyError as error:
            raise RpcError(INTERNAL_ERROR, str(error)) from None
        finally:
            if self._questions.pop(ident, None):
                cancelled = pack(requestId=ident)
                channel.send(Message(method="notifications/cancelled", params=cancelled))
        if reply.result is None:
            number = get(reply.error, "code", int) or INTERNAL_ERROR
            text = get(reply.error, "message", str) or "the client gave no reason"
            raise RpcError(number, text, (reply.error or {}).get("data"))
        return reply.result

    def on_response(self, response: Message) -> None:
        question = self._questions.pop(response.id, None)
        if question:
            question.on_reply(response)

    def on_unreadable(self, error: RpcError) -> None:
        """If the unreadable message was meant to answer a question, no better answer will come."""
        question = self._questions.pop(error.ident, None)
        if question:
            question.on_failure(f"the client sent an {error}")

    def give_up_asking(self) -> None:
        """Fail every question, because the client will send nothing more."""
        self._can_answer = False
        while self._questions:
            _, question = self._questions.popitem()
            question.on_failure(_GONE)

    def close(self) -> None:
        for request in list(self.open.values()):
            request.cancel(_GONE)
        self.give_up_asking()


class Request(msgspec.Struct, eq=False):
    """A client's request. It is answered at most once."""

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
        """Raises RpcError if the session cannot take the request."""
        others = self.session.open
        if len(others) >= MAX_OPEN:
            raise RpcError(UNAVAILABLE, f"this client has {MAX_OPEN:,} requests open already")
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
        """Count the request as a call of that unit, so that its outcome is recorded."""
        caller = self.session.caller
        if self.client.info != caller.name_source:
            caller.set_name(self.client.info)
        size = len(self.params.get("arguments", b""))
        folder = str(caller.workspace) if caller.workspace else None
        record = CallRecord(time(), caller.name, folder, audit_log.unit, self.method, tool, size)
        self.audit = audit_log, record
        audit_log.begin(record)

    def record_arguments(self, redact: Callable[[bytes], bytes]) -> None:
        arguments = self.params.get("arguments") or self.params.get("uri")
        if not (self.audit and arguments):
            return
        _, record = self.audit
        text = redact(bytes(arguments))
        if len(text) <= MAX_ARGUMENTS:
            record.arguments = Raw(text)
        else:
            record.arguments = raw(text[:MAX_ARGUMENTS].decode(errors="ignore") + "…")

    def answer(self, result: Fields, outcome: str = "ok") -> None:
        stamp_result(result, self.method, self.client.revision)
        self.finish(Message(self.id, None, None, result), outcome)

    def reject(self, error: RpcError) -> None:
        self.finish(Message(self.id, error=error.fields()), "failed")

    def fail(self, cause: str, outcome: str = "failed") -> None:
        """Answer with a failure, in a form that the model can read if the method has one."""
        response = failure(self.id, self.method, self.params, cause)
        if response.result:
            stamp_result(response.result, self.method, self.client.revision)
        if self.audit and self.is_open:
            _, record = self.audit
            record.detail = one_line(cause, MAX_TEXT)
        self.finish(response, outcome)

    def fail_unsent(self, unit: str, cause: str) -> None:
        effect = "The request was not sent, so it had no effect."
        self.fail(f"{unit} is not available: {cause} {effect}")

    def refuse(self, cause: str) -> None:
        self.fail(f"{cause} The request was not sent.", "refused")

    def finish(self, response: Message, outcome: str) -> None:
        if self.session.open.get(self.id) is self:
            del self.session.open[self.id]
            self.on_cancel = None  # This breaks a cycle, so that no garbage collection is needed.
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
                audit_log, record = self.audit
                audit_log.end(record, "cancelled")
            if self.on_cancel:
                self.on_cancel(reason)
