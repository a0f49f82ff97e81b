"""Explains what a sandbox refused, and gives the command that would allow it."""

from __future__ import annotations

import os
import re
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from mcpd.base.symlinks import containing, real
from mcpd.confine.exposure import risk_of
from mcpd.confine.known import RESERVED
from mcpd.confine.layout import FileAccess, access_at
from mcpd.confine.plan import SandboxPlan
from mcpd.confine.system import SystemPaths
from mcpd_sandbox.egress.rules import PUBLIC

if TYPE_CHECKING:
    from mcpd_sandbox.egress.gateway import BlockedAttempt

MAX_TEXT = 16 << 10
_PATH = re.compile(
    r"""(?<=['"`])/[^'"`\n\0]{1,1000}(?=['"`])|(?<![\w/:.])/[^\s'"`,:;()\\\0]{1,1000}"""
)
_MAX_PATHS = 16


class Hint(NamedTuple):
    refused: str
    command: str | None = None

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


def for_paths(unit: str, error: str, plan: SandboxPlan, system: SystemPaths) -> list[Hint]:
    """Explain the paths in a server's error that exist outside its sandbox.

    The server must never see these hints, since they tell which paths exist.
    """
    hints = []
    is_write = "EROFS" in error or "Read-only file system" in error
    mentioned = list(dict.fromkeys(_PATH.findall(error[:MAX_TEXT])))
    for written in mentioned[:_MAX_PATHS]:
        path = real(written.rstrip(".").encode(errors="replace").decode())
        if is_write and not os.path.exists(path):
            path = path.parent
        access = access_at(plan.layout, path)
        is_refused = access is FileAccess.HIDDEN or (access is FileAccess.READ and is_write)
        if not is_refused or not os.path.exists(path) or not _may_be_granted(path):
            continue
        verb = "write" if is_write else "read"
        refused = f"{unit} may not {verb} {path}."
        reason = _reason_against(path, plan, system, is_write=is_write)
        if reason:
            hints.append(Hint(f"{refused} That is meant to be so: {reason}."))
        else:
            command = shlex.join(["mcpd", "allow", unit, f"--{verb}", str(path)])
            hints.append(Hint(refused, command))
    return hints


def _may_be_granted(path: Path) -> bool:
    return len(path.parts) > 2 and not containing(path, RESERVED)


def _reason_against(
    path: Path, plan: SandboxPlan, system: SystemPaths, *, is_write: bool
) -> str | None:
    """Say why a grant would be risky. A server can put any path in an error to get it advised."""
    code = containing(path, plan.others_code)
    if is_write and code:
        return f'the unit "{plan.others_code[code]}" runs code from there'
    if is_write and containing(path, plan.own_code):
        return "that is its own code"
    return risk_of(path, system, is_write=is_write)
