"""Puts a refused file operation into words, with the command that would allow it."""

import os
import shlex
from pathlib import Path

from mcpd.base.symlinks import containing, real
from mcpd.base.text import one_line
from mcpd.confine import probes
from mcpd.confine.exposure import risk_of
from mcpd.confine.plan import SandboxPlan
from mcpd.confine.system import SystemPaths
from mcpd.launcher.hints import Hint
from mcpd_sandbox.broker.client import FileRefusal
from mcpd_sandbox.broker.rules import Reason

_MAX_PATH = 1000
_READS = ("find", "read", "connect")
_VERBS = {"find": "see", "connect": "connect to"}
_EXPLANATIONS = {
    Reason.PROTECTED: "it is protected, since programs outside the sandbox run or trust it",
    Reason.HIDDEN: "it holds keys, or belongs to mcpd",
    Reason.KEY: "it holds keys or logins",
    Reason.SOCKET: "a program outside listens there, which needs `sockets = true` in [files]",
}


def is_worth_telling(refusal: FileRefusal, system: SystemPaths) -> bool:
    path = Path(refusal.path)
    if refusal.reason is Reason.NOT_GRANTED and refusal.operation in _READS:
        return not probes.is_routine_lookup(refusal.operation, path, system.user)
    return not probes.is_routine_write(path)


def hint_for(unit: str, refusal: FileRefusal, plan: SandboxPlan, system: SystemPaths) -> Hint:
    """The server must never see this, since it tells that the path exists."""
    path = real(refusal.path)
    verb = _VERBS.get(refusal.operation, refusal.operation)
    refused = f"{unit} may not {verb} {one_line(refusal.path, _MAX_PATH)}."
    is_write = refusal.operation not in _READS
    # A new file needs a grant of its folder.
    grant = next(each for each in (path, *path.parents) if os.path.lexists(each))
    explanation = (
        _code_in(path, plan, is_write=is_write)
        or _EXPLANATIONS.get(refusal.reason)
        or risk_of(path, system, is_write=is_write)
        or risk_of(grant, system, is_write=is_write)
    )
    if explanation:
        return Hint(f"{refused} That is meant to be so: {explanation}.")
    # A server chooses the path, so it must not get mcpd to advise a system folder.
    if len(grant.parts) <= 2 or not str(grant).isprintable():
        return Hint(refused)
    option = "--write" if is_write else "--read"
    return Hint(refused, shlex.join(["mcpd", "allow", unit, option, str(grant)]))


def _code_in(path: Path, plan: SandboxPlan, *, is_write: bool) -> str | None:
    if not is_write:
        return None
    others = containing(path, plan.others_code)
    if others:
        return f'the unit "{plan.others_code[others]}" runs code from there'
    return "that is its own code" if containing(path, plan.own_code) else None
