"""One sandbox's network, which is set up only once it has some use."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import TYPE_CHECKING

import trio

from mcpd.confine.proxies import UserNetwork, system_authorities
from mcpd_sandbox.egress.credentials import Credential
from mcpd_sandbox.egress.namespace import Namespace
from mcpd_sandbox.egress.rules import HostRule, Target
from mcpd_sandbox.errors import SandboxError

if TYPE_CHECKING:
    from mcpd_sandbox.egress.gateway import BlockedAttempt, Gateway


class Network:
    """It imports its libraries late, since a daemon without networked units needs none."""

    def __init__(
        self,
        rules: Sequence[HostRule],
        user: UserNetwork,
        credentials: Sequence[Credential],
        closed_ports: Callable[[], Collection[int]],
        on_refusal: Callable[[BlockedAttempt], None],
        on_passage: Callable[[Target], None] = lambda target: None,
    ) -> None:
        self.namespace: Namespace
        self._rules = rules
        self._user = user
        self._credentials = credentials
        self._closed_ports = closed_ports
        self._reporters = on_refusal, on_passage
        self._gateway: Gateway | None = None
        self._applied: Sequence[HostRule] = []
        self._dead_ends = 0
        self._wanted = trio.Event()
        self._authority = None
        if credentials:
            from mcpd_sandbox.egress.tls import CertificateAuthority

            self._authority = CertificateAuthority(user.authorities)

    def trust_bundle(self) -> str | None:
        """The certificates for the server to trust, if the system's alone will not do."""
        added = self._user.authorities + (self._authority.certificate if self._authority else "")
        return system_authorities() + added if added else None

    async def start(
        self, nursery: trio.Nursery, note: Callable[[str], None], *, watch: bool = False
    ) -> None:
        """Put the rules in force, and keep them so in `nursery`. Raises SandboxError.

        With `watch`, what is refused gets named even if there are no rules.
        """
        if self._rules or watch:
            await self._apply(nursery)
        nursery.start_soon(self._apply_changes, nursery, note)

    async def _apply_changes(self, nursery: trio.Nursery, note: Callable[[str], None]) -> None:
        while True:
            await self._wanted.wait()
            self._wanted = trio.Event()
            try:
                await self._apply(nursery)
            except SandboxError as error:
                note(str(error))

    async def _apply(self, nursery: trio.Nursery) -> None:
        from mcpd_sandbox.egress.gateway import Gateway
        from mcpd_sandbox.egress.outbound import Outside

        rules = self._rules
        try:
            if self._gateway:
                await self._gateway.allow(rules)
                return
            outside = Outside(*self._user, self._closed_ports)
            gateway = Gateway(
                self.namespace, rules, outside, self._credentials, self._authority, *self._reporters
            )
            await nursery.start(gateway.run)
            self._gateway = gateway
        finally:
            self._applied = rules

    def allow(self, rules: Sequence[HostRule]) -> None:
        if rules != self._rules:
            self._rules = rules
            self._wanted.set()

    @property
    def is_settled(self) -> bool:
        return self._applied == self._rules

    def look_for_refusals(self) -> bool:
        """Report any that are pending. True if it tried the network while nothing was watching."""
        if self._gateway:
            self._gateway.catch_up()
            return False
        before, self._dead_ends = self._dead_ends, self.namespace.dead_ends()
        if self._dead_ends > before:
            self._wanted.set()  # so that the next attempt can be named
        return self._dead_ends > before
