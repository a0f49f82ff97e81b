"""What the router needs of a transport. The supervisor knows only that it can be called."""

from collections.abc import Sequence
from typing import Protocol

from mcpd.config.unit import Unit
from mcpd.supervisor.instance import Instance
from mcpd_sandbox.egress.rules import HostRule


class ServerTransport(Protocol):
    unit: Unit  # The next server starts from this version.

    async def __call__(self, instance: Instance) -> None:
        """Carry the instance's messages until the server ends or the instance is closed."""

    def allow(self, reach: Sequence[HostRule]) -> None:
        """Change the hosts that the unit's servers may reach, running servers included."""

    async def settled(self) -> None:
        """Wait until the last change of hosts is in force."""
