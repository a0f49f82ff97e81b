"""The gateway is a sandbox's only way out. It answers lookups and accepts connections.

1. The gateway owns its listeners and connections. Cancelling `run` closes all of them. The caller
   owns the namespace.
2. It listens only on the addresses and ports that the rules allow. The kernel resets any other
   connection, and a raw socket sees that reset, so the attempt can be reported.
3. The rules are checked again for each connection, and for all open ones when they change.
4. A connection that fails is reset and not closed, so a partial reply never looks complete.
"""

from __future__ import annotations

import contextlib
import socket
import struct
from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import h11
import trio

from mcpd_sandbox.egress import outbound, relay
from mcpd_sandbox.egress.addresses import AddressTable, ListenAddress, Query
from mcpd_sandbox.egress.credentials import Credential
from mcpd_sandbox.egress.namespace import Namespace
from mcpd_sandbox.egress.outbound import BlockedError, OutboundSettings
from mcpd_sandbox.egress.rules import MAX_LISTENERS, HostRule, Target, best_rule, is_name
from mcpd_sandbox.errors import SandboxError

if TYPE_CHECKING:
    from mcpd_sandbox.egress.tls import CertificateAuthority

MAX_CONNECTIONS = 1024
_LOOKUPS_AT_ONCE = 64
_RESETS_AT_ONCE = 256
_RESET_ON_CLOSE = struct.pack("ii", 1, 0)
_BROKEN = (OSError, trio.BrokenResourceError, trio.ClosedResourceError)


class BlockedAttempt(NamedTuple):
    target: Target
    cause: str | None  # This is None if no rule allows the target.
    is_routine: bool = False  # The owner sets this if allowing the target would not help.


class Gateway:
    def __init__(
        self,
        namespace: Namespace,
        rules: Sequence[HostRule],
        outside: OutboundSettings,
        credentials: Sequence[Credential],
        authority: CertificateAuthority | None,
        on_refusal: Callable[[BlockedAttempt], None],
        on_connection: Callable[[Target], None],
        may_be_allowed: Callable[[str], Awaitable[bool]] | None = None,
    ) -> None:
        """A name that `may_be_allowed` gets an address even if no rule covers it yet."""
        self._may_be_allowed = may_be_allowed
        self._namespace = namespace
        self._rules = rules
        self._outside = outside
        self._credentials = credentials
        self._authority = authority
        self._on_refusal = on_refusal
        self._on_connection = on_connection
        self._addresses = AddressTable()
        self._listeners: dict[ListenAddress, trio.CancelScope] = {}
        self._connections: dict[trio.CancelScope, tuple[Target, HostRule]] = {}
        self._lock = trio.Lock()
        self._resets: socket.socket | None = None
        self._nursery: trio.Nursery

    async def run(self, task_status: trio.TaskStatus[None]) -> None:
        """Serve until cancelled. Raises SandboxError, before it has started, if it cannot."""
        listen_addresses = sorted(self._addresses.listen_addresses(self._rules))
        resolver, resets, *made = await self._namespace.sockets(
            [
                await self._namespace.resolver_request(),
                "resets",
                *map(_listener_request, listen_addresses),
            ]
        )
        assert resolver and resets
        with resets, trio.socket.from_stdlib_socket(resolver) as lookups:
            resets.setblocking(False)
            async with trio.open_nursery() as self._nursery:
                self._adopt(listen_addresses, made)
                self._resets = resets
                self._nursery.start_soon(self._answer_lookups, lookups)
                task_status.started()
                while True:
                    await trio.lowlevel.wait_readable(resets)
                    self.report_resets()

    def target_at(self, address: str, port: int) -> Target:
        """Return what the program means by an address, which may be a name's placeholder."""
        return self._addresses.target(address, port)

    def report_resets(self) -> None:
        """Report the connections that the kernel has refused because nothing listens there."""
        if self._resets is None:
            return
        with contextlib.suppress(OSError):
            for _ in range(_RESETS_AT_ONCE):
                address, port = struct.unpack_from("!12x4s4xH", self._resets.recv(64))
                target = self._addresses.target(socket.inet_ntoa(address), port)
                if best_rule(self._rules, target) is None:
                    self._on_refusal(BlockedAttempt(target, None))

    async def allow(self, rules: Sequence[HostRule]) -> None:
        """Replace the rules. Connections that the new ones would not make are ended."""
        self._rules = rules
        for scope, (target, old) in self._connections.items():
            new = best_rule(rules, target)
            if new is None or (old.is_exact and not new.is_exact):
                scope.cancel()
        await self._listen()

    async def _listen(self) -> None:
        async with self._lock:
            wanted = self._addresses.listen_addresses(self._rules)
            for place in self._listeners.keys() - wanted:
                self._listeners.pop(place).cancel()
            missing = sorted(wanted - self._listeners.keys())
            listen_addresses = missing[: MAX_LISTENERS - len(self._listeners)]
            if listen_addresses:
                self._adopt(
                    listen_addresses,
                    await self._namespace.sockets(list(map(_listener_request, listen_addresses))),
                )

    def _adopt(
        self, listen_addresses: list[ListenAddress], listeners: list[socket.socket | None]
    ) -> None:
        for place, listener in zip(listen_addresses, listeners, strict=True):
            scope = trio.CancelScope()
            self._listeners[place] = scope
            if listener:
                self._nursery.start_soon(self._accept, listener, scope)

    async def _answer_lookups(self, lookups: trio.socket.SocketType) -> None:
        """`may_be_allowed` can take a while, and other names must not wait for it."""
        room = trio.Semaphore(_LOOKUPS_AT_ONCE)

        async def answer(packet: bytes, asker: tuple[str, int]) -> None:
            with contextlib.suppress(ValueError, OSError):
                query = Query(packet)
                await lookups.sendto(query.answer(await self._look_up(query.name)), asker)
            room.release()

        async with trio.open_nursery() as nursery:
            while True:
                await room.acquire()
                nursery.start_soon(answer, *await lookups.recvfrom(512))

    async def _look_up(self, name: str) -> str | None:
        """No lookup leaves the machine: a name is resolved only when it is connected to."""
        if not is_name(name) or name.endswith(".arpa"):
            return None
        target = Target(name, None)
        rules = [rule for rule in self._rules if rule.covers(target)]
        if not rules and not (self._may_be_allowed and await self._may_be_allowed(name)):
            self._on_refusal(BlockedAttempt(target, None))
            return None
        address = self._addresses.enter(name, keep={rule.host for rule in self._rules})
        try:
            if any(rule.host.startswith("*") for rule in rules):
                await self._listen()
        except SandboxError as error:
            self._on_refusal(BlockedAttempt(target, error.cause))
        return address

    async def _accept(self, made: socket.socket, scope: trio.CancelScope) -> None:
        listener = trio.SocketListener(trio.socket.from_stdlib_socket(made))
        with scope, listener.socket:
            while True:
                try:
                    self._nursery.start_soon(self._serve, await listener.accept())
                except OSError:  # Descriptors or memory have run out, which may pass.
                    await trio.sleep(0.1)

    async def _serve(self, inner: trio.SocketStream) -> None:
        with inner.socket:
            target = self._addresses.target(*inner.socket.getsockname()[:2])
            try:
                await self._connect(inner, target)
            except* BlockedError as blocked:
                self._on_refusal(BlockedAttempt(target, str(_first(blocked)) or None))
                _reset(inner)
            except* h11.ProtocolError:
                self._on_refusal(BlockedAttempt(target, "its HTTP is broken off, or is not HTTP/1"))
                _reset(inner)
            except* _BROKEN:
                _reset(inner)

    async def _connect(self, inner: trio.SocketStream, target: Target) -> None:
        rule = best_rule(self._rules, target)
        if rule is None:
            raise BlockedError
        if len(self._connections) >= MAX_CONNECTIONS:
            raise BlockedError(f"the server has {MAX_CONNECTIONS:,} connections open already")
        credentials = [each for each in self._credentials if best_rule(each.hosts, target)]
        with trio.CancelScope() as scope:
            self._connections[scope] = target, rule
            try:
                outer = await outbound.connect(target, rule, self._outside)
                with outer.socket:
                    self._on_connection(target)
                    await relay.relay_connection(inner, outer, target, credentials, self._authority)
            finally:
                del self._connections[scope]
        if scope.cancelled_caught:
            raise BlockedError


def _listener_request(place: ListenAddress) -> str:
    return "listener {} {}".format(*place)


def _first(error: BaseException) -> BaseException:
    return _first(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


def _reset(stream: trio.SocketStream) -> None:
    with contextlib.suppress(OSError):
        stream.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE)
