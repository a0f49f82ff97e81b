"""One running server, seen as something that exchanges messages. A transport carries them.

An open request is an entry in a table, not a task. The instance numbers each request itself. That
upstream id is also the request's progress token, so the ids and tokens of clients never reach the
server and cannot collide there.

1. Only `Instance` changes the table. Others read it through `open_requests` and `find_pending`.
2. An entry is removed before it is called back, so it gets at most one `on_reply` or `on_failure`.
   It gets exactly one, unless `cancel` or `forget` removed it. Their caller then owes the answer.
3. Anyone may call `close`, and the first cause counts. It fails every open request and every
   later one, so nothing waits for an instance that has closed.
4. The service creates the instance and sets `listener`. The transport sets `outbox`, then
   `connected`, and passes each line to `receive`. Once `closed` is set, the transport ends the
   process or connection, which it owns.
5. The server is not trusted. All that it sends, except answers to open requests, is rate limited.
"""

import collections
import contextlib
import enum
import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import trio
from msgspec import UNSET, Raw

from mcpd.base.errors import McpdError
from mcpd.base.text import may_hold_tags, one_line, spell_tags, spell_tags_in_json
from mcpd.config.unit import Limits
from mcpd.confine.plan import SandboxPlan
from mcpd.launcher.file_questions import RunningGrants
from mcpd.launcher.hints import Hint
from mcpd.policy.needs import AskForGrant
from mcpd.protocol import parsing
from mcpd.protocol.framing import Oversized
from mcpd.protocol.messages import (
    Fields,
    Id,
    Json,
    Message,
    RpcError,
    encode_lines,
    error_text,
    get,
    pack,
    raw,
)
from mcpd.protocol.revisions import MODERN, OLDEST, ServerInfo, envelope
from mcpd.supervisor import abuse_limits
from mcpd.supervisor.pending import AwaitedRequest, PendingRequest
from mcpd.supervisor.unit_log import UnitLog
from mcpd_sandbox.usage import Usage

MAX_CALL_TIME = 86400  # Progress extends a call's timeout for at most this many seconds.
MAX_UNREAD = 64 << 20  # If the server has this many bytes still to read, calls are refused.
_MAX_REFUSALS = 16
_COST_OF_PROGRESS = 0.02  # Progress counts as a fraction of a line, since a client asked for it.
# Screening holds back a definition with tag characters, so it must see these keys unchanged.
_SCREENED_KEYS = frozenset(("tools", "prompts", "instructions"))

_serials = itertools.count(1)


class FailureKind(enum.Enum):
    SERVER = "server"  # The server failed. This counts against its restart budget.
    SETUP = "setup"  # Nothing ran, and only the user can correct that.
    SIGN_IN = "sign-in"  # A remote server needs the user to sign in.
    OUTAGE = "outage"  # A remote server cannot be reached. This is not misbehaviour.
    NONE = "none"  # Nothing failed: mcpd ended the instance.


class ExitReason(NamedTuple):
    kind: FailureKind
    cause: str
    stderr: tuple[str, ...]  # These last lines may be private to one client.
    is_urgent: bool = False  # If so, the server is killed with no time to clean up.
    error: McpdError | None = None  # If the user must act, this has the cause and the fix.


class MessageHandler(Protocol):
    """Receives what a server sends unasked."""

    def on_request(self, request: Message) -> None: ...
    def on_notification(self, method: str, params: Fields) -> None: ...
    def on_widened(self) -> None: ...
    def has_work(self) -> bool: ...


class Outbox(Protocol):
    backlog: int  # The server has not yet read this many bytes.

    def send(self, data: bytes) -> None: ...


def _as_upstream_id(ident: Any) -> Any:
    """Some servers return a number as a string, and the official clients accept that."""
    if isinstance(ident, str) and ident.isdecimal() and len(ident) < 20:
        return int(ident)
    return ident


class Instance:
    def __init__(self, limits: Limits, unit_log: UnitLog) -> None:
        self.serial = next(_serials)
        self.limits = limits
        self.unit_log = unit_log
        self.listener: MessageHandler
        self.project: Path | None = None  # A private instance has the project of its client.
        self.server_info = ServerInfo(OLDEST, {})
        self.is_modern = False
        self.is_ready = False
        self._pending: dict[Any, PendingRequest] = {}  # A reply may name an id of any type.
        self.open_requests = self._pending.values()  # This view is live and read-only.
        self.last_upstream_id = 0  # Ids start at 1: the TypeScript SDK cannot cancel request 0.
        self._first_id_after_notice = 0
        self._has_cancelled = False
        self.exit_reason: ExitReason | None = None
        self.connected = trio.Event()
        self.closed = trio.Event()
        # This is set when a request is given up, and cleared when the server next sends a line.
        self.silent_since: float | None = None
        self._silence_watchers = trio.lowlevel.ParkingLot()
        self.open_questions = 0  # No timeout runs while mcpd asks the user about this server.
        self._timeouts: dict[trio.CancelScope, float] = {}  # Each has its seconds left.
        self._stopped_at = 0.0
        self._unprompted = abuse_limits.unprompted_lines()
        self._strays = abuse_limits.stray_replies()
        self._refusals = collections.deque[tuple[float, Hint]](maxlen=_MAX_REFUSALS)
        # This costs half as much as trio.current_time.
        self._now = trio.lowlevel.current_clock().current_time
        self.ask_for_grant: AskForGrant  # The router sets this before the transport runs.
        # The transport sets the rest.
        self.outbox: Outbox
        self.usage: Usage | None = None
        self.pid: int | None = None
        self.address: str | None = None  # Only a remote server has one.
        self.plan: SandboxPlan | None = None
        self.grants: RunningGrants | None = None
        self.stderr: list[str] = []
        self.redact: Callable[[bytes], bytes] = bytes  # It removes the unit's secrets.
        # Given a server's error, this looks for anything that the sandbox refused.
        self.diagnose: Callable[[str], None] = lambda error: None

    @property
    def silence_kind(self) -> FailureKind:
        """If a remote server is silent, count an outage, not a crash."""
        return FailureKind.OUTAGE if self.address else FailureKind.SERVER

    def on_refused(self, hint: Hint) -> None:
        self.unit_log.hint(hint)
        if hint.is_for_model:
            self._refusals.append((self._now(), hint))

    def refused_since(self, time: float) -> list[Hint]:
        return list(dict.fromkeys(hint for at, hint in self._refusals if at >= time))

    def note(self, text: str, source: str = "mcpd") -> None:
        self.unit_log.write(f"{source}[{self.serial}]", text)

    def report(self, misbehaviour: str) -> None:
        """Record misbehaviour that does not end the instance."""
        self.note(misbehaviour)
        self.unit_log.incident(misbehaviour)

    def send(self, message: Message) -> None:
        if message.method is not None:
            self._first_id_after_notice = self.last_upstream_id + 1
        self.outbox.send(encode_lines((message,)))

    def request(
        self, method: str, params: Fields, meta: Fields | None, pending: PendingRequest
    ) -> int:
        """Send a request, and return its upstream id."""
        upstream_id = self.last_upstream_id + 1
        self.last_upstream_id = upstream_id
        if meta:
            if "progressToken" in meta:
                meta = meta | {"progressToken": raw(upstream_id)}
            params = params | {"_meta": raw(meta)}
        pending.holds = 0
        pending.since = pending.last_sign = self._now()
        if self.exit_reason:
            pending.on_failure(self.exit_reason.cause)
        else:
            self._pending[upstream_id] = pending
            self.outbox.send(encode_lines((Message(upstream_id, method, params),)))
        return upstream_id

    def cancel(self, upstream_id: int, reason: str | None) -> None:
        """Remove a request and tell the server. The request is not called back."""
        pending = self._pending.pop(upstream_id, None)
        if pending:
            self._has_cancelled = True
            params = pack(requestId=upstream_id, reason=reason)
            self.send(Message(method="notifications/cancelled", params=params))
            if not pending.holds and self.silent_since is None:
                self.silent_since = pending.last_sign
                self._silence_watchers.unpark_all()

    def find_pending(self, upstream_id: object) -> PendingRequest | None:
        return self._pending.get(upstream_id)

    def forget(self, upstream_id: object) -> PendingRequest | None:
        """Remove a request without telling the server. The caller now owes it its answer."""
        pending = self._pending.pop(upstream_id, None)
        if pending:  # Its error may still come, as a notification's may.
            self._first_id_after_notice = self.last_upstream_id + 1
        return pending

    def fail_overdue(self) -> float:
        """Cancel and fail each request that has timed out. Return when the next one is due."""
        timeout = self.limits.call_timeout
        now = self._now()
        next_due = now + timeout
        for upstream_id, pending in list(self._pending.items()):
            if pending.holds or self.open_questions:
                continue
            due = pending.last_sign + timeout
            if due > now:
                next_due = min(next_due, due)
            elif upstream_id in self._pending:  # An earlier failure may have cancelled it.
                self.cancel(upstream_id, "timed out")
                pending.on_failure(f"it did not answer within call_timeout ({timeout:g} s)")
        return next_due

    async def wait_for_silence(self) -> float:
        """Wait until a request is given up with nothing heard since. Return `silent_since`."""
        while self.silent_since is None:
            await self._silence_watchers.park()
        return self.silent_since

    def begin(
        self, method: str, params: Fields, capabilities: Json | None = None
    ) -> AwaitedRequest:
        """Send a request of mcpd's own. It has the modern envelope if `capabilities` are given."""
        awaited = AwaitedRequest()
        meta = None if capabilities is None else envelope(capabilities)
        awaited.upstream_id = self.request(method, params, meta, awaited)
        return awaited

    async def ask(self, method: str, params: Fields, capabilities: Json) -> Message:
        """Send a request in the server's era, and wait for the reply. Raises NoReplyError."""
        awaited = self.begin(method, params, capabilities if self.is_modern else None)
        try:
            return await awaited.reply()
        finally:
            self.cancel(awaited.upstream_id, None)

    def set_server_info(self, server_info: ServerInfo) -> None:
        self.server_info = server_info
        self.is_modern = server_info.revision == MODERN

    @contextlib.contextmanager
    def holding(self, requests: Iterable[PendingRequest]) -> Iterator[None]:
        """Suspend these requests' timeouts, as when the user is asked. They then start again."""
        held = list(requests)
        for pending in held:
            pending.holds += 1
        try:
            yield
        finally:
            for pending in held:
                pending.holds -= 1
                pending.last_sign = trio.current_time()

    @contextlib.contextmanager
    def timed(self, scope: trio.CancelScope) -> Iterator[None]:
        """Let `timeouts_stopped` stop the deadline of a scope that has just been entered."""
        self._timeouts[scope] = scope.deadline - trio.current_time()
        if self.open_questions:
            scope.deadline = math.inf
        try:
            yield
        finally:
            del self._timeouts[scope]

    @contextlib.contextmanager
    def timeouts_stopped(self) -> Iterator[None]:
        """Stop every timeout of this server while the user is asked. They then go on."""
        if not self.open_questions:
            self._stopped_at = trio.current_time()
            for scope in self._timeouts:
                self._timeouts[scope] = scope.deadline - self._stopped_at
                scope.deadline = math.inf
        self.open_questions += 1
        try:
            yield
        finally:
            self.open_questions -= 1
            if not self.open_questions:
                self._resume_timeouts()

    def _resume_timeouts(self) -> None:
        now = trio.current_time()
        for scope, time_left in self._timeouts.items():
            scope.deadline = now + time_left
        for pending in self._pending.values():
            pending.last_sign = min(now, pending.last_sign + now - self._stopped_at)

    def receive(self, lines: Iterable[bytes]) -> None:
        """Handle lines from the server. Every reply takes this path, so it must stay fast."""
        self.silent_since = None
        other: list[bytes] = []
        for line in lines:
            if line.find(b'"jsonrpc"') < 0:  # It is a log line, even if it has an "id".
                other.append(line)
                continue
            try:
                message = parsing.from_server(line)
            except RpcError as error:
                if not (self._receive_batch(line) or self._receive_loose_json(line)):
                    self._fail_if_reply(line, error)
                    other.append(line)
                continue
            if may_hold_tags(line):
                self._spell_tags(message)
            if message.method is not None:
                self._on_unprompted(message.method, message)
                continue
            pending = self._pending.pop(message.id, None)
            if pending:
                pending.on_reply(message)
            else:
                self._on_unmatched_reply(message)
        if other:
            self._on_other_lines(other)

    def _spell_tags(self, message: Message) -> None:
        """Make invisible Unicode tag characters visible, in place."""
        is_reply = message.method is None
        answers_mcpd = is_reply and isinstance(
            self._pending.get(_as_upstream_id(message.id)), AwaitedRequest
        )
        for fields in (message.params, message.result, message.error):
            if not fields:
                continue
            is_screened = answers_mcpd and fields is message.result
            spelled = {}
            for key, value in fields.items():
                if is_screened and key in _SCREENED_KEYS:
                    spelled[key] = value
                else:
                    spelled[spell_tags(key)] = Raw(spell_tags_in_json(bytes(value)))
            fields.clear()
            fields.update(spelled)

    def _receive_batch(self, line: bytes) -> bool:
        """Receive the messages of a batch. Return False if the line is not one."""
        with contextlib.suppress(RpcError):
            batch = parsing.split_batch(line)
            if batch and all(member.startswith(b"{") for member in batch):
                self.receive(batch)
                return True
        return False

    def _receive_loose_json(self, line: bytes) -> bool:
        """Receive a line as strict JSON. Return False if that changes nothing."""
        if isinstance(line, Oversized):
            return False
        strict = parsing.as_strict_json(line)
        if strict == line:
            return False
        self.receive([strict])
        return True

    def _fail_if_reply(self, line: bytes, error: RpcError) -> None:
        """If an invalid line was meant as a reply, fail its request."""
        is_reply = line.lstrip().startswith(b"{") and b'"method"' not in line[:200]
        if is_reply and not isinstance(line, Oversized):
            pending = self.forget(_as_upstream_id(error.ident))
            if pending:
                pending.on_failure(f"it sent an {error}")

    def _on_other_lines(self, lines: list[bytes]) -> None:
        if any(isinstance(line, Oversized) for line in lines):
            self.refuse_oversized()
        elif self._count_unprompted(len(lines)):
            text = b"\n".join(line[:4096] for line in lines if line.strip())
            if text:
                self.note(text.decode(errors="replace"), "stdout")

    def _count_unprompted(self, lines: float) -> bool:
        """Close the instance if it is flooding. Return whether it is still open."""
        if not self._unprompted.take(lines, self._now()):
            self.close(
                FailureKind.SERVER, "it flooded its output with unprompted lines", is_urgent=True
            )
        return self.exit_reason is None

    def _on_unmatched_reply(self, reply: Message) -> None:
        """Find the request of a reply whose id has become a string, or is missing."""
        has_id = reply.id is not None and reply.id is not UNSET
        reply.id = _as_upstream_id(reply.id) if has_id else self._only_request_in_doubt()
        pending = self._pending.pop(reply.id, None)
        if pending is None:
            self._on_unawaited_reply(reply.id)
        elif has_id or not self._has_cancelled:
            pending.on_reply(reply)
        else:  # The error may be about a cancelled call, and that may have been another client's.
            self.note(f"it sent an error without an id: {one_line(error_text(reply.error), 300)}")
            pending.on_failure("it sent an error without an id, which is in its log")

    def _only_request_in_doubt(self) -> int | None:
        """Return the one request that an error without an id can be for, if that is certain.

        Servers also reject notifications in this way. Such an error has come by the time that a
        later request is answered, so the first request after a notification is never blamed.
        """
        if len(self._pending) != 1:
            return None
        upstream_id: int = next(iter(self._pending))
        return upstream_id if upstream_id > self._first_id_after_notice else None

    def _on_unawaited_reply(self, ident: object) -> None:
        if not self._count_unprompted(1):
            return
        if isinstance(ident, int) and 0 < ident <= self.last_upstream_id:
            return  # Its request was cancelled or has timed out.
        if ident is None:  # It rejected a notification, which a client can cause.
            self.note("it sent an error that answers no request")
        elif self._strays.take(1, self._now()):
            self.report(f"it answered the id {one_line(repr(ident), 40)}, which it was never sent")
        else:
            self.close(FailureKind.SERVER, "it kept answering ids that it was never sent")

    def _on_unprompted(self, method: str, message: Message) -> None:
        params = message.params or {}
        token = None
        if method == "notifications/progress":
            token = _as_upstream_id(get(params, "progressToken", Id))
        pending = self._pending.get(token)
        if not self._count_unprompted(_COST_OF_PROGRESS if pending else 1):
            return
        if pending:
            now = self._now()
            if now < pending.since + MAX_CALL_TIME:
                pending.last_sign = now
            pending.on_progress(params)
        elif message.id is UNSET:
            self.listener.on_notification(method, params)
        elif method == "ping":
            self.send(Message(message.id, result={}))
        else:
            self.listener.on_request(message)

    def refuse_oversized(self) -> None:
        cause = f"it sent a line over its message limit ({self.limits.message:,} bytes)"
        self.close(FailureKind.SERVER, cause)

    def close(
        self,
        kind: FailureKind,
        cause: str,
        *,
        is_urgent: bool = False,
        error: McpdError | None = None,
    ) -> None:
        """Fail every open request at once, and tell the transport to end. See rule 3."""
        if self.exit_reason is None:
            self.exit_reason = ExitReason(kind, cause, tuple(self.stderr), is_urgent, error)
            self.closed.set()
            while self._pending:
                self._pending.pop(next(iter(self._pending))).on_failure(cause)
