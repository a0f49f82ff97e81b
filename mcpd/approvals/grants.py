"""The wording of a question about a need, and the answers that a session has given. No I/O."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from mcpd.approvals.question import quoted
from mcpd.config.edits import holds
from mcpd.config.references import expand, needs_workspace
from mcpd.config.unit import Unit
from mcpd.policy.needs import Need
from mcpd_sandbox.egress.rules import LOCALHOST, HostRule, address_of, is_public

# A server can cause only so many questions in a session. Later needs go straight to the review.
MAX_QUESTIONS = 12
MAX_REFUSALS = 3

_VERBS = {"read": "read", "write": "read and change", "host": "connect to"}
_CONSEQUENCES = {
    "read": "The server could read all that is there, and pass it to the model or to its hosts.",
    "write": "The server could read, change and delete all that is there.",
    "host": "The server could send that host anything that it knows, and bring back its answers.",
}


@dataclass
class GrantAnswers:
    """What one session has said about the needs of one unit."""

    granted: list[Need] = field(default_factory=list)
    refused: list[Need] = field(default_factory=list)
    dismissed: list[Need] = field(default_factory=list)  # These were shown, and got no answer.

    def may_ask(self, need: Need) -> bool:
        unwanted = len(self.refused) + len(self.dismissed)
        if unwanted >= MAX_REFUSALS or unwanted + len(self.granted) >= MAX_QUESTIONS:
            return False
        return need not in self.dismissed

    def has_refused(self, need: Need) -> bool:
        """A no to reading is also a no to writing, and a no to a folder is one to all within it."""
        return any(_includes_refused(need, refused) for refused in self.refused)


def _includes_refused(need: Need, refused: Need) -> bool:
    # A no to the whole home folder says nothing about a project in it.
    if "host" in (need.kind, refused.kind) or refused.risk:
        return need.kind == refused.kind and need.subject == refused.subject
    is_within = Path(need.subject).is_relative_to(refused.subject)
    return is_within and refused.kind in ("read", need.kind)


def own_grants(unit: Unit, user: Path, workspace: Path | None) -> list[Need]:
    """Return what the unit's file grants. Links are not followed, since a server may make them."""
    granted = [Need("host", host) for _, host in unit.hosts()]
    if workspace or not needs_workspace(unit):
        granted += [Need("read", expand(each, user, workspace)) for each in unit.files.read]
        granted += [Need("write", expand(each, user, workspace)) for each in unit.files.write]
    return granted


def is_covered(need: Need, granted: Iterable[Need]) -> bool:
    return any(_covers(grant, need) for grant in granted)


def _covers(grant: Need, need: Need) -> bool:
    if grant.kind == need.kind == "host":
        # A wildcard does not lead to a private address, so only the same host counts.
        given, wanted = HostRule.parse(grant.subject), HostRule.parse(need.subject)
        return given.host == wanted.host and wanted.ports <= given.ports
    if need.kind == "host" or grant.kind not in ("write", need.kind):
        return False
    if need.risk or need.is_read_only:
        return Path(grant.subject) == Path(need.subject)
    return holds(Path(grant.subject), Path(need.subject))


def wording(unit: str, need: Need, tool: str | None, *, is_shared: bool) -> str:
    lines = [f"Allow {unit} to {_VERBS[need.kind]} {quoted(need.subject)}?"]
    if tool:
        lines.append(f"It needs this for a call of {quoted(tool)}.")
    lines.append(_CONSEQUENCES[need.kind])
    if need.kind == "host":
        lines += _private_reach(HostRule.parse(need.subject).host)
    if need.risk:
        lines.append(f"Risky: {need.risk}.")
    if is_shared:
        lines.append("This server is shared, so every client that uses it gets this too.")
        lines.append("`yes` lasts until this session and the server have both ended.")
    else:
        lines.append("`yes` lasts for this session.")
    if need.can_be_kept:
        lines[-1] += " `always` writes it to the unit, for every client and project."
    return "\n".join(lines)


def _private_reach(host: str) -> list[str]:
    """A name is not looked up before a yes, since the lookup itself could carry data out."""
    address = address_of(host)
    if address and is_public(address):
        return []
    if address or host == LOCALHOST:
        return ["It is on this machine or a private network, where services often trust anyone."]
    return ["Whoever owns the name can point it at this machine or a private network."]
