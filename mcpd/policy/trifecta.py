"""Private data, untrusted text and a way out: with all three, a stranger's words can leak data."""

from collections.abc import Collection, Iterable
from typing import NamedTuple

import msgspec

from mcpd.config.unit import Unit
from mcpd_sandbox.egress.rules import LOCALHOST, HostRule, address_of, is_public


class Parts(NamedTuple):
    """For each part that a unit plays, the reason."""

    private: str | None
    untrusted: str | None
    outbound: str | None


class Role(NamedTuple):
    """The parts that one edition of a unit plays."""

    unit: str
    parts: Parts


def parts(unit: Unit) -> Parts:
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
    overrides = msgspec.structs.astuple(unit.trifecta)
    return Parts._make(
        granted if said is None else "its [trifecta] says so" if said else None
        for granted, said in zip((private, outside, outside), overrides, strict=True)
    )


def _first(*reasons: tuple[object, str]) -> str | None:
    return next((reason for holds, reason in reasons if holds), None)


def _is_local(rule: HostRule) -> bool:
    address = address_of(rule.host)
    return rule.host == LOCALHOST or (address is not None and not is_public(address))


def is_complete(units: Iterable[Parts]) -> bool:
    played = [any(reasons) for reasons in zip(*units, strict=True)]
    return bool(played) and all(played)


def hazard(called: Role, used: Collection[Role]) -> str | None:
    """Why a call to a unit could be a leak, after calls to the `used` ones.

    Its own private data counts too, since one call can both read and send.
    """
    untrusted = sorted({role.unit for role in used if role.parts.untrusted})
    private = sorted({role.unit for role in (*used, called) if role.parts.private})
    if not (called.parts.outbound and untrusted and private):
        return None
    return (
        f"This conversation has untrusted text (from {', '.join(untrusted)}) and private data"
        f" (in {', '.join(private)}), and {called.unit} can send data out."
    )
