"""Explains what a sandbox refused, and gives the command that would allow it."""

from __future__ import annotations

import shlex
from typing import TYPE_CHECKING, NamedTuple

from mcpd_sandbox.egress.rules import PUBLIC

if TYPE_CHECKING:
    from mcpd_sandbox.egress.gateway import BlockedAttempt


class Hint(NamedTuple):
    refused: str
    command: str | None = None
    is_for_model: bool = True  # If not, it tells what exists outside, and is only for the user.

    def __str__(self) -> str:
        if self.command:
            return f"{self.refused} To allow it, the user can run: {self.command}"
        return self.refused


def for_refusal(unit: str, refusal: BlockedAttempt) -> Hint:
    target = refusal.target
    if target.host == PUBLIC:  # In a grant, that name would mean every host.
        return Hint(f"{unit} may not reach a host named {PUBLIC}.")
    if refusal.cause:
        return Hint(f"The connection to {target} failed: {refusal.cause}.")
    return Hint(
        f"{unit} may not reach {target}.",
        shlex.join(["mcpd", "allow", unit, "--host", str(target)]),
    )


def for_no_network(unit: str) -> Hint:
    refused = (
        f"{unit} tried to use the network, and has none. If it tries again, the host is named."
    )
    return Hint(refused, f"mcpd allow {unit} --host HOST")
