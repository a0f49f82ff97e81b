"""One server as something that exchanges messages, whatever carries them.

An open request is an entry in a table, not a task. Its number is also its progress token, so
hosts' ids and tokens never reach the server and cannot collide there.
"""

import collections
import contextlib
import enum
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, Protocol

import trio
from msgspec import UNSET, Raw

from mcpd.base.errors import McpdError
from mcpd.base.text import may_hold_tags, one_line, spell_tags, spell_tags_in_json
from mcpd.config.unit import Limits
from mcpd.confine.plan import SandboxPlan
from mcpd.launcher.hints import Hint
from mcpd.protocol import parsing
from mcpd.protocol.framing import Oversized
from mcpd.protocol.messages import Fields, Json, Message, RpcError, encode_lines, get, pack, raw
from mcpd.protocol.revisions import MODERN, OLDEST, ServerInfo, envelope
from mcpd.supervisor import abuse_limits
from mcpd.supervisor.pending import AwaitedRequest, PendingRequest
from mcpd.supervisor.unit_log import UnitLog
from mcpd_sandbox.usage import Usage

MAX_CALL_TIME = 86400  # progress extends a call's timeout, but only for this long
MAX_UNREAD = 64 << 20  # past this, calls are refused rather than queued
_MAX_REFUSALS = 16
_COST_OF_PROGRESS = 0.02  # of an unprompted line: a host asked for it
# Screening holds a definition that has tag characters, and must see it as it came.
_SCREENED = frozenset(("tools", "prompts", "instructions"))

_serials = itertools.count(1)


class FailureKind(enum.Enum):
    SERVER = "server"  # counts against the restart budget
    SETUP = "setup"  # nothing ran, and only the user can mend it
    SIGN_IN = "sign-in"  # a remote server wants one, which only the user can give
    OUTAGE = "outage"  # a remote server is out of reach, which is not misbehaviour
    NOBODY = "nobody"


class ExitReason(NamedTuple):
    kind: FailureKind
    cause: str
    stderr: tuple[str, ...]  # its last lines, which may be for one host's eyes only
    is_urgent: bool = False  # it gets no time to tidy up
    error: McpdError | None = None  # the cause with a separate fix, if the user must act


class MessageHandler(Protocol):
    """Takes what a server sends of its own accord."""

    def on_request(self, request: Message) -> None: ...
    def on_notification(self, method: str, params: Fields) -> None: ...
    def on_late_reply(self, upstream_id: object) -> None: ...
    def has_work(self) -> bool: ...


class Outbox(Protocol):
    backlog: int  # bytes that the server has not taken

    def send(self, data: bytes) -> None: ...


class Instance:
    def __init__(self, limits: Limits, unit_log: UnitLog) -> None:
        self.serial = next(_serials)
        self.limits = limits
        self.unit_log = unit_log
        self.listener: MessageHandler
        self.server_info = ServerInfo(OLDEST, {})
        self.is_modern = False
        self.is_ready = False
        self._pending: dict[Any, PendingRequest] = {}  # by ticket; a reply may name any id
        self.open_requests = self._pending.values()  # This view is live and read-only.
        self.last_upstream_id = 0  # the first is 1: the TypeScript SDK cannot cancel request 0
        self.exit_reason: ExitReason | None = None
        self.connected = trio.Event()
        self.closed = trio.Event()
        self.silent_since: float | None = None  # a request was given up, and nothing came since
        self._silence_watchers = trio.lowlevel.ParkingLot()
        self._unprompted = abuse_limits.unprompted_lines()
        self._strays = abuse_limits.stray_replies()
        self._refusals = collections.deque[tuple[float, Hint]](maxlen=_MAX_REFUSALS)
        self._now = trio.lowlevel.current_clock().current_time  # half the cost of trio's function
        # Filled in by the transport:
        self.outbox: Outbox
        self.usage: Usage | None = None
        self.pid: int | None = None
        self.address: str | None = None  # of a remote server
        self.plan: SandboxPlan | None = None
        self.stderr: list[str] = []
        self.redact: Callable[[bytes], bytes] = bytes  # takes the unit's secrets out
        self.diagnose: Callable[[str], None] = lambda error: None  # looks for what was refused

    @property
    def silence_kind(self) -> FailureKind:
        """A remote server's cannot be told from the network's."""
        return FailureKind.OUTAGE if self.address else FailureKind.SERVER

    def on_refused(self, hint: Hint) -> None:
        self.unit_log.hint(hint)
        self._refusals.append((self._now(), hint))

    def refused_since(self, time: float) -> list[Hint]:
        return list(dict.fromkeys(hint for at, hint in self._refusals if at >= time))

    def note(self, text: str, source: str = "mcpd") -> None:
        self.unit_log.write(f"{source}[{self.serial}]", text)

    def report(self, misbehaviour: str) -> None:
        """For what does not end the instance."""
        self.note(misbehaviour)
        self.unit_log.incident(misbehaviour)

    def send(self, message: Message) -> None:
        self.outbox.send(encode_lines((message,)))

    def request(
        self, method: str, params: Fields, meta: Fields | None, waiter: PendingRequest
    ) -> int:
        """Send a request, and return the ticket with which it can be cancelled."""
        self.last_upstream_id = upstream_id = self.last_upstream_id + 1
        if meta:
            if "progressToken" in meta:
                meta = meta | {"progressToken": raw(upstream_id)}
            params = params | {"_meta": raw(meta)}
        waiter.holds = 0
        waiter.since = waiter.last_sign = self._now()
        if self.exit_reason:
            waiter.on_failure(self.exit_reason.cause)
        else:
            self._pending[upstream_id] = waiter
            self.outbox.send(encode_lines((Message(upstream_id, method, params),)))
        return upstream_id

    def cancel(self, upstream_id: int, reason: str | None) -> None:
        if waiter := self._pending.pop(upstream_id, None):
            params = pack(requestId=upstream_id, reason=reason)
            self.send(Message(method="notifications/cancelled", params=params))
            if not waiter.holds and self.silent_since is None:
                self.silent_since = waiter.last_sign
                self._silence_watchers.unpark_all()

    def find_pending(self, upstream_id: object) -> PendingRequest | None:
        return self._pending.get(upstream_id)

    def forget(self, upstream_id: object) -> PendingRequest | None:
        """Remove a request without telling the server. The caller now owes it its answer."""
        return self._pending.pop(upstream_id, None)

    def fail_overdue(self) -> float:
        """Cancel and fail each request that has timed out. Return when the next one is due."""
        timeout = self.limits.call_timeout
        now = self._now()
        next_due = now + timeout
        for upstream_id, pending in list(self._pending.items()):
            if pending.holds:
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
        exchange = AwaitedRequest()
        meta = None if capabilities is None else envelope(capabilities)
        exchange.upstream_id = self.request(method, params, meta, exchange)
        return exchange

    async def ask(self, method: str, params: Fields, capabilities: Json) -> Message:
        """`begin` in the server's era, and wait for the reply. Raises NoReplyError."""
        exchange = self.begin(method, params, capabilities if self.is_modern else None)
        try:
            return await exchange.reply()
        finally:
            self.cancel(exchange.upstream_id, None)

    def set_server_info(self, server_info: ServerInfo) -> None:
        self.server_info = server_info
        self.is_modern = server_info.revision == MODERN

    @contextlib.contextmanager
    def holding(self, waiters: Iterable[PendingRequest]) -> Iterator[None]:
        """Stop these requests' clocks, as when a person is being asked. They restart afresh."""
        held = list(waiters)
        for waiter in held:
            waiter.holds += 1
        try:
            yield
        finally:
            for waiter in held:
                waiter.holds -= 1
                waiter.last_sign = trio.current_time()

    def receive(self, lines: Iterable[bytes]) -> None:
        self.silent_since = None
        other: list[bytes] = []
        for line in lines:
            if line.find(b'"jsonrpc"') < 0:  # a banner or a log line, even if it has an "id"
                other.append(line)
                continue
            try:
                message = parsing.from_server(line)
            except RpcError as error:
                if not self._take_unreadable(line, error):
                    other.append(line)
                continue
            if may_hold_tags(line):
                self._spell_tags(message)
            if message.method is not None:
                self._on_unprompted(message.method, message)
            elif waiter := self._pending.pop(message.id, None):
                waiter.on_reply(message)
            else:
                self._on_unawaited_reply(message.id)
        if other:
            self._on_other_lines(other)

    def _spell_tags(self, message: Message) -> None:
        is_own = message.method is None and isinstance(
            self._pending.get(message.id), AwaitedRequest
        )
        for fields in filter(None, (message.params, message.result, message.error)):
            spelled = {
                spell_tags(key): value
                if is_own and fields is message.result and key in _SCREENED
                else Raw(spell_tags_in_json(bytes(value)))
                for key, value in fields.items()
            }
            fields.clear()
            fields.update(spelled)

    def _take_unreadable(self, line: bytes, error: RpcError) -> bool:
        """Whether it was a batch. If it was meant as a reply, its request fails."""
        with contextlib.suppress(RpcError):
            batch = parsing.split_batch(line)
            if batch and all(member.startswith(b"{") for member in batch):
                self.receive(batch)
                return True
        is_reply = line.lstrip().startswith(b"{") and b'"method"' not in line[:200]
        if (
            is_reply
            and not isinstance(line, Oversized)
            and (waiter := self._pending.pop(error.ident, None))
        ):
            waiter.on_failure(f"it sent an {error}")
        return False

    def _on_other_lines(self, lines: list[bytes]) -> None:
        if any(isinstance(line, Oversized) for line in lines):
            self.refuse_oversized()
        elif self._is_within_allowance(len(lines)):
            text = b"\n".join(line[:4096] for line in lines if line.strip())
            if text:
                self.note(text.decode(errors="replace"), "stdout")

    def _is_within_allowance(self, lines: float) -> bool:
        if not self._unprompted.take(lines, self._now()):
            self.close(
                FailureKind.SERVER, "it flooded its output with unprompted lines", is_urgent=True
            )
        return self.exit_reason is None

    def _on_unawaited_reply(self, ident: object) -> None:
        if not self._is_within_allowance(1):
            return
        if isinstance(ident, int) and 0 < ident <= self.last_upstream_id:
            self.listener.on_late_reply(ident)
        elif ident is None:  # its complaint about a notification, which a host can cause
            self.note("it sent an error that answers no request")
        elif self._strays.take(1, self._now()):
            self.report(f"it answered the id {one_line(repr(ident), 40)}, which it was never sent")
        else:
            self.close(FailureKind.SERVER, "it kept answering ids that it was never sent")

    def _on_unprompted(self, method: str, message: Message) -> None:
        params = message.params or {}
        token = get(params, "progressToken", int) if method == "notifications/progress" else None
        waiter = self._pending.get(token)
        if not self._is_within_allowance(_COST_OF_PROGRESS if waiter else 1):
            return
        if waiter:
            if (now := self._now()) < waiter.since + MAX_CALL_TIME:
                waiter.last_sign = now
            waiter.on_progress(params)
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
        """Fail every open request at once, and have the transport end. The first cause stands."""
        if self.exit_reason is None:
            self.exit_reason = ExitReason(kind, cause, tuple(self.stderr), is_urgent, error)
            self.closed.set()
            while self._pending:
                self._pending.pop(next(iter(self._pending))).on_failure(cause)
