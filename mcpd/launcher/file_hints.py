"""Puts a refused file operation into words, with the command that would allow it."""

import os
import shlex
from pathlib import Path

from mcpd.base.symlinks import containing, real
from mcpd.base.text import one_line
from mcpd.confine.exposure import risk_of
from mcpd.confine.offers import Offer, Offers, is_write
from mcpd.confine.plan import SandboxPlan
from mcpd.confine.system import SystemPaths
from mcpd.launcher.hints import Hint
from mcpd_sandbox.broker.client import FileRefusal
from mcpd_sandbox.broker.rules import Reason

_MAX_PATH = 1000
_VERBS = {"find": "see", "connect": "connect to"}
_EXPLANATIONS = {
    Reason.PROTECTED: "it is protected, since programs outside the sandbox run or trust it",
    Reason.HIDDEN: "it holds keys, or belongs to mcpd",
    Reason.KEY: "it holds keys or logins",
    Reason.SOCKET: "a program outside listens there, which needs `sockets = true` in [files]",
}


def hint_for(
    unit: str, refusal: FileRefusal, plan: SandboxPlan, system: SystemPaths, *, is_in_call: bool
) -> Hint | None:
    """Return None for a routine miss. The server must never see a hint: its path exists."""
    path = Path(refusal.path)
    writes = is_write(refusal.operation)
    offers = Offers(unit, plan, system)
    wanted = []
    if refusal.reason not in _EXPLANATIONS:
        wanted = offers.for_operation(refusal.operation, path, is_in_call=is_in_call)
    may_be_routine = writes or refusal.reason is Reason.NOT_GRANTED
    is_routine = offers.is_routine(refusal.operation, path, is_in_call=is_in_call)
    if may_be_routine and is_routine and not wanted:
        return None

    verb = _VERBS.get(refusal.operation, refusal.operation)
    refused = f"{unit} may not {verb} {one_line(refusal.path, _MAX_PATH)}."
    explanation = _code_in(real(path), plan, writes=writes) or _EXPLANATIONS.get(refusal.reason)
    if not (explanation or wanted):
        explanation = risk_of(real(path), system, is_write=writes)
    if explanation:
        return Hint(f"{refused} That is meant to be so: {explanation}.")
    return _with_cure(unit, refused, wanted)


def _with_cure(unit: str, refused: str, offers: list[Offer]) -> Hint:
    options = []
    for need, grant in offers:
        if need.risk:  # A server chooses the path, so it must not get mcpd to advise this.
            return Hint(f"{refused} That is meant to be so: {need.risk}.")
        if os.path.lexists(need.subject):
            options += [f"--{need.kind}", str(grant.written)]
    if not options:
        return Hint(refused)
    return Hint(refused, shlex.join(["mcpd", "allow", unit, *options]))


def _code_in(path: Path, plan: SandboxPlan, *, writes: bool) -> str | None:
    if not writes:
        return None
    others = containing(path, plan.others_code)
    if others:
        return f'the unit "{plan.others_code[others]}" runs code from there'
    return "that is its own code" if containing(path, plan.own_code) else None
