"""The trifecta is private data, untrusted text and a way to send data out.

If one conversation has all three, a stranger's words can make the model leak the data.
"""

from collections.abc import Collection, Iterable
from typing import NamedTuple

from msgspec.structs import replace

from mcpd.config.unit import Unit
from mcpd.policy.needs import Need
from mcpd_sandbox.egress.rules import LOCALHOST, PUBLIC, HostRule, address_of, is_public


class TrifectaParts(NamedTuple):
    """Each field says why the unit plays that part, or is None if it does not."""

    private: str | None
    untrusted: str | None
    outbound: str | None


class Role(NamedTuple):
    """The parts that one version of a unit plays."""

    unit: str
    parts: TrifectaParts
    is_guarded: bool = False  # It can reach any public address, so the default guard applies.


def role_of(name: str, unit: Unit) -> Role:
    played = parts(unit)
    reaches_anywhere = any(rule.host == PUBLIC for rule in unit.reach())
    return Role(name, played, reaches_anywhere and bool(played.outbound) and unit.trifecta.guard)


def role_with(name: str, unit: Unit, granted: Need) -> Role:
    """Return the role that a unit plays in a session that has granted it this."""
    if granted.kind == "host":
        hosts = (*unit.network.allow, granted.subject)
        return role_of(name, replace(unit, network=replace(unit.network, allow=hosts)))
    return role_of(name, replace(unit, files=replace(unit.files, read=(granted.subject,))))


def parts(unit: Unit) -> TrifectaParts:
    files, reach = unit.files, unit.reach()
    private = _first(
        (files.read or files.write, "it reads your files"),
        (unit.secrets, "it holds a secret"),
        (unit.url, "a remote server may hold your account"),
        (any(map(_is_local, reach)), "it reaches a local service"),
        (files.display, "it sees your display"),
    )
    outside = _first(
        (not all(map(_is_local, reach)), "it reaches the internet"),
        (files.display, "it uses your display"),
        (files.sockets, "it reaches unix sockets"),
    )
    return TrifectaParts(
        private=_unless_overridden(private, unit.trifecta.private),
        untrusted=_unless_overridden(outside, unit.trifecta.untrusted),
        outbound=_unless_overridden(outside, unit.trifecta.outbound),
    )


def _unless_overridden(reason: str | None, override: bool | None) -> str | None:
    if override is None:
        return reason
    return "its [trifecta] says so" if override else None


def _first(*reasons: tuple[object, str]) -> str | None:
    return next((reason for holds, reason in reasons if holds), None)


def _is_local(rule: HostRule) -> bool:
    address = address_of(rule.host)
    return rule.host == LOCALHOST or (address is not None and not is_public(address))


def is_complete(units: Iterable[TrifectaParts]) -> bool:
    played = [any(reasons) for reasons in zip(*units, strict=True)]
    return bool(played) and all(played)


def hazard(called: Role, used: Collection[Role]) -> str | None:
    """Return why a call to a unit could leak data, after calls to the `used` units.

    The called unit's own private data counts too, since one call can both read and send.
    """
    untrusted = sorted({role.unit for role in used if role.parts.untrusted})
    private = sorted({role.unit for role in (*used, called) if role.parts.private})
    if not (called.parts.outbound and untrusted and private):
        return None
    return (
        f"This conversation has untrusted text (from {', '.join(untrusted)}) and private data"
        f" (in {', '.join(private)}), and {called.unit} can send data out."
    )


def guarded_hazard(called: Role, used: Collection[Role]) -> str | None:
    """Return the hazard only in the dangerous case: another unit's data could go anywhere."""
    untrusted = sorted({role.unit for role in used if role.parts.untrusted})
    private = sorted({role.unit for role in used if role.parts.private} - {called.unit})
    if not (called.is_guarded and untrusted and private):
        return None
    return (
        f"This session has read untrusted text (from {', '.join(untrusted)}) and private data"
        f" (in {', '.join(private)}), and {called.unit} can reach any public address."
        " That text could have told the model to send your data there."
    )
