"""One server as something that exchanges messages, whatever carries them.

An open request is an entry in a table, not a task. Its number is also its progress token, so
hosts' ids and tokens never reach the server and cannot collide there.
"""

import contextlib
import enum
import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, Protocol

import trio
from msgspec import UNSET

from mcpd.config.unit import Limits
from mcpd.confine.plan import Plan
from mcpd.protocol import parsing
from mcpd.protocol.framing import Oversized
from mcpd.protocol.messages import Fields, Json, Message, RpcError, encode_lines, get, pack, raw
from mcpd.protocol.revisions import MODERN, OLDEST, Greeting, envelope
from mcpd.supervisor.journal import Journal

MAX_CALL_TIME = 86400  # progress extends a call's timeout, but only for this long

_serials = itertools.count(1)


class Blame(enum.Enum):
    SERVER = "server"  # counts against the restart budget
    SETUP = "setup"  # nothing ran, and only the user can mend it
    NOBODY = "nobody"


class Ending(NamedTuple):
    blame: Blame
    cause: str
    stderr: tuple[str, ...]  # its last lines, which may be for one host's eyes only


class NoReply(Exception):
    """A request will never be answered. The argument says why."""


class Waiter:
    """An open request. It gets exactly one `on_reply` or `on_failure`, unless it is cancelled."""

    __slots__ = ("holds", "last_sign", "since")
    holds: int
    last_sign: float  # of life; the timeout runs from then
    since: float

    def on_reply(self, reply: Message) -> None:
        raise NotImplementedError

    def on_failure(self, cause: str) -> None:
        raise NotImplementedError

    def on_progress(self, params: Fields) -> None:
        pass


class Listener(Protocol):
    """Takes what a server sends of its own accord."""

    def on_request(self, request: Message) -> None: ...
    def on_notification(self, method: str, params: Fields) -> None: ...
    def on_late_reply(self, ticket: object) -> None: ...


class Instance:
    def __init__(self, limits: Limits, journal: Journal) -> None:
        self.serial = next(_serials)
        self.limits = limits
        self.journal = journal
        self.listener: Listener
        self.greeting = Greeting(OLDEST, {})
        self.is_modern = False
        self.waiters: dict[Any, Waiter] = {}  # by ticket; a reply may name any id
        self.last_ticket = 0  # the first is 1: the TypeScript SDK cannot cancel request 0
        self.ending: Ending | None = None
        self.connected = trio.Event()
        self.closed = trio.Event()
        self._now = trio.lowlevel.current_clock().current_time  # half the cost of trio's function
        # Filled in by the transport:
        self.transmit: Callable[[bytes], None] = lambda line: None
        self.pid: int | None = None
        self.plan: Plan | None = None
        self.stderr: list[str] = []

    def note(self, text: str, source: str = "mcpd") -> None:
        self.journal.write(f"{source}[{self.serial}]", text)

    def send(self, message: Message) -> None:
        self.transmit(encode_lines((message,)))

    def request(self, method: str, params: Fields, meta: Fields | None, waiter: Waiter) -> int:
        """Send a request, and return the ticket with which it can be cancelled."""
        self.last_ticket = ticket = self.last_ticket + 1
        if meta:
            if "progressToken" in meta:
                meta = meta | {"progressToken": raw(ticket)}
            params = params | {"_meta": raw(meta)}
        waiter.holds = 0
        waiter.since = waiter.last_sign = self._now()
        if self.ending:
            waiter.on_failure(self.ending.cause)
        else:
            self.waiters[ticket] = waiter
            self.transmit(encode_lines((Message(ticket, method, params),)))
        return ticket

    def cancel(self, ticket: int, reason: str | None) -> None:
        if self.waiters.pop(ticket, None):
            params = pack(requestId=ticket, reason=reason)
            self.send(Message(method="notifications/cancelled", params=params))

    def begin(self, method: str, params: Fields, capabilities: Json | None = None) -> "Exchange":
        """Send a request of mcpd's own. It has the modern envelope if `capabilities` are given."""
        exchange = Exchange()
        meta = None if capabilities is None else envelope(capabilities)
        exchange.ticket = self.request(method, params, meta, exchange)
        return exchange

    async def ask(self, method: str, params: Fields, capabilities: Json) -> Message:
        """`begin` in the server's era, and wait for the reply. Raises NoReply."""
        exchange = self.begin(method, params, capabilities if self.is_modern else None)
        try:
            return await exchange.reply()
        finally:
            self.cancel(exchange.ticket, None)

    def greeted(self, greeting: Greeting) -> None:
        self.greeting = greeting
        self.is_modern = greeting.revision == MODERN

    @contextlib.contextmanager
    def holding(self, waiters: Iterable[Waiter]) -> Iterator[None]:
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

    def receive(self, lines: list[bytes]) -> None:
        for line in lines:
            try:
                message = parsing.from_server(line)
            except RpcError as error:
                self._on_other_line(line, error)
                continue
            if message.method is None:
                if waiter := self.waiters.pop(message.id, None):
                    waiter.on_reply(message)
                else:
                    self.listener.on_late_reply(message.id)
            elif message.id is UNSET:
                self._notified(message.method, message.params or {})
            elif message.method == "ping":
                self.send(Message(message.id, result={}))
            else:
                self.listener.on_request(message)

    def _on_other_line(self, line: bytes, error: RpcError) -> None:
        if isinstance(line, Oversized):
            self.refuse_oversized()
            return
        with contextlib.suppress(RpcError):
            batch = parsing.split_batch(line)
            if batch and all(member.startswith(b"{") and b"jsonrpc" in member for member in batch):
                self.receive(batch)
                return
        if line.strip():
            self.note(line[:4096].decode(errors="replace"), "stdout")
        is_reply = b'"result"' in line or b'"error"' in line
        if is_reply and (waiter := self.waiters.pop(error.ident, None)):
            waiter.on_failure(f"it sent an {error}")

    def refuse_oversized(self) -> None:
        cause = f"it sent a line over its message limit ({self.limits.message:,} bytes)"
        self.close(Blame.SERVER, cause)

    def _notified(self, method: str, params: Fields) -> None:
        token = get(params, "progressToken", int) if method == "notifications/progress" else None
        if token and (waiter := self.waiters.get(token)):
            if (now := self._now()) < waiter.since + MAX_CALL_TIME:
                waiter.last_sign = now
            waiter.on_progress(params)
        else:
            self.listener.on_notification(method, params)

    def close(self, blame: Blame, cause: str) -> None:
        """Fail every open request at once, and have the transport end. The first cause stands."""
        if self.ending is None:
            self.ending = Ending(blame, cause, tuple(self.stderr))
            self.closed.set()
            while self.waiters:
                self.waiters.pop(next(iter(self.waiters))).on_failure(cause)

    async def enforce_deadlines(self) -> None:
        """One timer serves all requests: they share a timeout, so no new one can be due sooner."""
        timeout = self.limits.call_timeout
        cause = f"it did not answer within call_timeout ({timeout:g} s)"
        while True:
            now = trio.current_time()
            wake = now + timeout
            for ticket, waiter in list(self.waiters.items()):
                deadline = math.inf if waiter.holds else waiter.last_sign + timeout
                if deadline > now:
                    wake = min(wake, deadline)
                elif ticket in self.waiters:
                    self.cancel(ticket, "timed out")
                    waiter.on_failure(cause)
            await trio.sleep_until(wake)


class Exchange(Waiter):
    """A request that a task waits for."""

    def __init__(self) -> None:
        self.ticket = 0
        self.done = trio.Event()
        self._outcome: Message | str = ""

    def on_reply(self, reply: Message) -> None:
        self._outcome = reply
        self.done.set()

    def on_failure(self, cause: str) -> None:
        self._outcome = cause
        self.done.set()

    async def reply(self) -> Message:
        await self.done.wait()
        if isinstance(self._outcome, str):
            raise NoReply(self._outcome)
        return self._outcome
