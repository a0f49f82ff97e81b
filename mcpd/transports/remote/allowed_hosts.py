"""This module decides where a remote server and its documents may lead mcpd. It does no I/O."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from mcpd.config.unit import Unit
from mcpd.config.urls import is_loopback, target_of
from mcpd.transports.remote.errors import DeniedError
from mcpd_sandbox.egress.rules import PUBLIC, HostRule, Target, best_rule


@dataclass
class AllowedHosts:
    unit: str
    server: Target
    granted: Sequence[HostRule]  # These are the server itself and the unit's [network] allow.

    @classmethod
    def of(cls, name: str, unit: Unit) -> Self:
        assert unit.url
        return cls(name, target_of(unit.url), unit.reach())

    def rule_for(self, url: str) -> HostRule:
        """Only an exact rule leads to a private address. Raises DeniedError."""
        try:
            target = target_of(url)
        except ValueError as error:
            raise DeniedError(f"it named an address that mcpd does not use: {error}") from None
        assert target.port
        ports = frozenset([target.port])
        if is_loopback(target.host) and is_loopback(self.server.host):
            return HostRule(target.host, ports)
        rule = best_rule([*self.granted, HostRule(PUBLIC, ports)], target)
        if rule is None:
            raise DeniedError(f"it named {target}, which is not public", self.how_to_allow(target))
        return rule

    def how_to_allow(self, target: Target) -> str:
        command = shlex.join(["mcpd", "allow", self.unit, "--host", str(target)])
        return f"if you trust that host, run `{command}`"
