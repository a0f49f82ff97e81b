"""One server as something that exchanges messages, whatever carries them.

An open request is an entry in a table, not a task. Its number is also its progress token, so
hosts' ids and tokens never reach the server and cannot collide there.
"""

import contextlib
import enum
import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, Protocol

import trio
from msgspec import UNSET

from mcpd.config.unit import Limits
from mcpd.confine.plan import Plan
from mcpd.protocol import parsing
from mcpd.protocol.messages import Fields, Json, Message, RpcError, get, pack, raw
from mcpd.protocol.revisions import MODERN, OLDEST, Greeting, envelope
from mcpd.supervisor.journal import Journal

MAX_CALL_TIME = 86400  # progress extends a call's timeout, but not past this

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

    __slots__ = ("deadline", "holds", "since")
    deadline: float
    holds: int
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
    def on_late_reply(self, ticket: int) -> None: ...


class Instance:
    def __init__(self, limits: Limits, journal: Journal) -> None:
        self.serial = next(_serials)
        self.limits = limits
        self.journal = journal
        self.listener: Listener
        self.greeting = Greeting(OLDEST, {})
        self.waiters: dict[int, Waiter] = {}
        self.last_ticket = 0  # the first is 1: the TypeScript SDK cannot cancel request 0
        self.ending: Ending | None = None
        self.connected = trio.Event()
        self.closed = trio.Event()
        # Filled in by the transport:
        self.transmit: Callable[[bytes], None] = lambda line: None
        self.pid: int | None = None
        self.plan: Plan | None = None
        self.stderr: list[str] = []

    def note(self, text: str, source: str = "mcpd") -> None:
        self.journal.write(f"{source}[{self.serial}]", text)

    def send(self, message: Message) -> None:
        self.transmit(message.line())

    def request(self, method: str, params: Fields, meta: Fields | None, waiter: Waiter) -> int:
        """Send a request, and return the ticket with which it can be cancelled."""
        self.last_ticket = ticket = self.last_ticket + 1
        if meta:
            if "progressToken" in meta:
                meta = meta | {"progressToken": raw(ticket)}
            params = params | {"_meta": raw(meta)}
        waiter.holds = 0
        waiter.since = now = trio.current_time()
        waiter.deadline = now + self.limits.call_timeout
        if self.ending:
            waiter.on_failure(self.ending.cause)
        else:
            self.waiters[ticket] = waiter
            self.transmit(Message(ticket, method, params).line())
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

    @property
    def is_modern(self) -> bool:
        return self.greeting.revision == MODERN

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
                waiter.deadline = trio.current_time() + self.limits.call_timeout

    def receive(self, line: bytes) -> None:
        try:
            if (batch := parsing.split_batch(line)) is None:
                self._route(parsing.from_server(line))
            else:
                for message in [parsing.from_server(member) for member in batch]:
                    self._route(message)
        except RpcError as error:
            if line.strip():
                self.note(line[:4096].decode(errors="replace"), "stdout")
            is_reply = b'"result"' in line or b'"error"' in line
            if is_reply and isinstance(error.ident, int) and error.ident in self.waiters:
                self.waiters.pop(error.ident).on_failure(f"it sent an {error}")

    def _route(self, message: Message) -> None:
        if message.method is None:
            if isinstance(message.id, int):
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

    def _notified(self, method: str, params: Fields) -> None:
        token = get(params, "progressToken", int) if method == "notifications/progress" else None
        if token and (waiter := self.waiters.get(token)):
            extended = trio.current_time() + self.limits.call_timeout
            waiter.deadline = max(waiter.deadline, min(extended, waiter.since + MAX_CALL_TIME))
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
                deadline = math.inf if waiter.holds else waiter.deadline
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
