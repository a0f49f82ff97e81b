"""The network of one sandbox. Its gateway starts only when the sandbox has a use for it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import TYPE_CHECKING

import trio

from mcpd.confine.proxies import UserNetwork
from mcpd_sandbox.egress.credentials import Credential
from mcpd_sandbox.egress.namespace import Namespace
from mcpd_sandbox.egress.rules import HostRule, Target
from mcpd_sandbox.egress.trust import system_authorities
from mcpd_sandbox.errors import SandboxError

if TYPE_CHECKING:
    from mcpd_sandbox.egress.gateway import BlockedAttempt, Gateway


class SandboxNetwork:
    """Keeps a sandbox's gateway in step with its host rules.

    Only a gateway can name the host that was refused. With `needs_gateway`, one runs even if
    there are no rules. Libraries are imported late, since many daemons never need them.
    """

    namespace: Namespace  # `start` sets this.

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
    ) -> None:
        self._rules = rules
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
        if self._rules or self._needs_gateway:
            await self._apply(nursery)
        nursery.start_soon(self._apply_changes, nursery)

    def allow(self, rules: Sequence[HostRule]) -> None:
        """Replace the rules. They are in force once `is_settled` is true."""
        if rules != self._rules:
            self._rules = rules
            self._update_wanted.set()

    @property
    def is_settled(self) -> bool:
        return self._applied_rules == self._rules

    def look_for_refusals(self) -> bool:
        """Report pending refusals. Return True if the program tried to connect with no gateway."""
        if self._gateway:
            self._gateway.report_resets()
            return False
        before = self._unrouted_attempts
        self._unrouted_attempts = self.namespace.failed_attempts()
        has_tried = self._unrouted_attempts > before
        if has_tried:
            self._update_wanted.set()  # A gateway will name the host of the next attempt.
        return has_tried

    async def _apply_changes(self, nursery: trio.Nursery) -> None:
        while True:
            await self._update_wanted.wait()
            self._update_wanted = trio.Event()
            try:
                await self._apply(nursery)
            except SandboxError as error:
                self._note(str(error))

    async def _apply(self, nursery: trio.Nursery) -> None:
        from mcpd_sandbox.egress.gateway import Gateway
        from mcpd_sandbox.egress.outbound import OutboundSettings

        rules = self._rules
        try:
            if self._gateway:
                await self._gateway.allow(rules)
                return
            gateway = Gateway(
                self.namespace,
                rules,
                OutboundSettings(*self._user, self._closed_ports),
                self._credentials,
                self._authority,
                self._on_refusal,
                self._on_connection,
            )
            await nursery.start(gateway.run)
            self._gateway = gateway
        finally:
            self._applied_rules = rules
