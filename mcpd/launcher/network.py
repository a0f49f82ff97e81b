"""The network of one sandbox. Its gateway starts only when the sandbox has a use for it."""

from __future__ import annotations

import ipaddress
import math
import os
from collections.abc import Callable, Collection, Sequence
from typing import TYPE_CHECKING

import trio

from mcpd.confine.proxies import UserNetwork
from mcpd.launcher.host_questions import HostQuestions
from mcpd.launcher.routine_hosts import is_background
from mcpd_sandbox.egress import RESOLVER
from mcpd_sandbox.egress.credentials import Credential
from mcpd_sandbox.egress.namespace import Namespace
from mcpd_sandbox.egress.ports import loopback_listeners
from mcpd_sandbox.egress.rules import LOCALHOST, HostRule, Target, address_of, best_rule, canonical
from mcpd_sandbox.egress.trust import system_authorities
from mcpd_sandbox.errors import SandboxError

if TYPE_CHECKING:
    from mcpd_sandbox.egress.gateway import BlockedAttempt, Gateway

# The sandbox's own address and the placeholders are in this range, and mean nothing outside.
_INSIDE_ONLY = ipaddress.ip_network("11.0.0.0/15")
# The kernel's tables are slow to read, and a server may try many ports under a short timeout.
_LISTENERS_LIFETIME = 1


class SandboxNetwork:
    """Keeps a sandbox's gateway in step with its host rules.

    Only a gateway can name the host that was refused. With `needs_gateway`, one runs even if
    there are no rules. Libraries are imported late, since many daemons never need them.

    With `questions`, the owner passes each held connection to `before_dial`. A host that the user
    then grants stays allowed for as long as the sandbox lives.
    """

    namespace: Namespace  # `start` sets these.
    _nursery: trio.Nursery

    def __init__(
        self,
        rules: Sequence[HostRule],
        user: UserNetwork,
        credentials: Sequence[Credential],
        *,
        closed_ports: Callable[[], Collection[int]],
        on_refusal: Callable[[BlockedAttempt], None],
        on_connection: Callable[[Target], None],
        note: Callable[[str], None],
        needs_gateway: bool = False,
        questions: HostQuestions | None = None,
    ) -> None:
        self._unit_rules = rules
        self._granted: list[HostRule] = []
        self._questions = questions
        self._user = user
        self._credentials = credentials
        self._closed_ports = closed_ports
        self._on_refusal = on_refusal
        self._on_connection = on_connection
        self._note = note
        self._needs_gateway = needs_gateway
        self._gateway: Gateway | None = None
        self._applied_rules: Sequence[HostRule] = []
        self._unrouted_attempts = 0
        self._update_wanted = trio.Event()
        self._one_update = trio.Lock()
        self._sees_dials = False
        self._local_ports: Collection[int] = ()
        self._local_ports_expiry = -math.inf
        self._authority = None
        if credentials:
            from mcpd_sandbox.egress.tls import CertificateAuthority

            self._authority = CertificateAuthority(user.authorities)

    def trust_bundle(self) -> str | None:
        """Return the certificates that the program must trust, or None if the system's suffice."""
        added = self._user.authorities
        if self._authority:
            added += self._authority.certificate
        if not added:
            return None
        return system_authorities() + added

    async def start(self, namespace: Namespace, nursery: trio.Nursery) -> None:
        """Apply the rules now, and later changes in `nursery`. Raises SandboxError."""
        self.namespace = namespace
        self._nursery = nursery
        if self._rules or self._needs_gateway:
            await self._apply()
        nursery.start_soon(self._apply_changes)

    @property
    def _rules(self) -> list[HostRule]:
        return [*self._unit_rules, *self._granted]

    def allow(self, rules: Sequence[HostRule]) -> None:
        """Replace the unit's rules. They are in force once `is_settled` is true."""
        if rules != self._unit_rules:
            self._unit_rules = rules
            self._update_wanted.set()

    @property
    def is_settled(self) -> bool:
        return self._applied_rules == self._rules

    def look_for_refusals(self) -> bool:
        """Report pending refusals. Return True if the program tried to connect with no gateway."""
        if self._gateway:
            self._gateway.report_resets()
            return False
        # Once connections are held, only a lookup that makes none can fail unseen, as musl's does.
        before = self._unrouted_attempts
        self._unrouted_attempts = self.namespace.failed_attempts(lookups_only=self._sees_dials)
        has_tried = self._unrouted_attempts > before
        if has_tried:
            self._update_wanted.set()  # A gateway will name the host of the next attempt.
        return has_tried

    async def before_dial(self, destination: str) -> None:
        """Prepare for a held connection to ADDRESS:PORT. This may wait for the user."""
        self._sees_dials = True
        address, _, port = destination.rpartition(":")
        target = self._target_at(address.strip("[]"), int(port))
        if target is None:
            return
        if best_rule(self._rules, target):
            if self.is_settled:
                return
        elif await self._ask(target):
            self._granted.append(HostRule.parse(str(target)))
        elif self._gateway or await self._stays_inside(target):
            return
        # Even after a no there must be a gateway, which reports the refusal.
        await self._apply_or_note()

    def _target_at(self, host: str, port: int) -> Target | None:
        target = Target(canonical(host), port)
        if self._gateway:
            target = self._gateway.target_at(host, port)
        address = address_of(target.host)
        if address is None or target == (RESOLVER, 53):
            return target
        if address.is_unspecified:
            return Target(LOCALHOST, port)
        return None if address.is_loopback or address in _INSIDE_ONLY else target

    async def _ask(self, target: Target) -> bool:
        if self._questions is None or self._is_routine(target):
            return False
        return await self._questions.ask(target, self._rules, self.namespace.pid)

    async def _stays_inside(self, target: Target) -> bool:
        """Whether the connection needs no gateway, since no grant could matter to it."""
        if self._is_routine(target):
            return True
        if target.host != LOCALHOST:
            return False
        return target.port in await trio.to_thread.run_sync(loopback_listeners, self.namespace.pid)

    async def _may_be_allowed(self, name: str) -> bool:
        # If connections are not held, no question would follow.
        if self._questions is None or not self._sees_dials:
            return False
        return await self._questions.is_worth_an_address(name, self.namespace.pid)

    def _report_refusal(self, refusal: BlockedAttempt) -> None:
        is_routine = refusal.cause is None and self._is_routine(refusal.target)
        self._on_refusal(refusal._replace(is_routine=is_routine))

    def _is_routine(self, target: Target) -> bool:
        """A program that lacks its settings tries a default port, where nothing listens."""
        if target.host != LOCALHOST:
            return is_background(target.host)
        if trio.current_time() > self._local_ports_expiry:
            self._local_ports = loopback_listeners(os.getpid()).difference(self._closed_ports())
            self._local_ports_expiry = trio.current_time() + _LISTENERS_LIFETIME
        return target.port not in self._local_ports

    async def _apply_changes(self) -> None:
        while True:
            await self._update_wanted.wait()
            self._update_wanted = trio.Event()
            await self._apply_or_note()

    async def _apply_or_note(self) -> None:
        try:
            await self._apply()
        except SandboxError as error:
            self._note(str(error))

    async def _apply(self) -> None:
        async with self._one_update:
            rules = self._rules
            try:
                if self._gateway:
                    await self._gateway.allow(rules)
                else:
                    await self._start_gateway(rules)
            finally:
                self._applied_rules = rules

    async def _start_gateway(self, rules: Sequence[HostRule]) -> None:
        from mcpd_sandbox.egress.gateway import Gateway
        from mcpd_sandbox.egress.outbound import OutboundSettings

        gateway = Gateway(
            self.namespace,
            rules,
            OutboundSettings(*self._user, self._closed_ports),
            self._credentials,
            self._authority,
            self._report_refusal,
            self._on_connection,
            self._may_be_allowed,
        )
        await self._nursery.start(gateway.run)
        self._gateway = gateway
