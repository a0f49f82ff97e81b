"""In which era a server is opened for a host, and whether other hosts may join it."""

from collections.abc import Mapping
from typing import NamedTuple

from mcpd.config.unit import Unit
from mcpd.protocol.capabilities import EVERYTHING
from mcpd.protocol.messages import Json
from mcpd.protocol.revisions import Era


class Handshake(NamedTuple):
    """How a host would like a server opened, or how one is."""

    era: Era
    capabilities: Json


NEUTRAL = Handshake(Era.MODERN, EVERYTHING)


def is_private(unit: Unit) -> bool:
    """Whatever its era, a server may keep a login or a choice for what it takes for one client."""
    return unit.share not in ("all", "workspace")


def settle(unit: Unit, speaks: Mapping[Era, bool], wanted: Handshake) -> Handshake:
    """The host's own era, unless the unit forbids it or the server is known not to speak it."""
    era = wanted.era
    if unit.protocol != "auto":
        era = Era(unit.protocol)
    elif not speaks.get(era, True):
        era = Era.LEGACY if era is Era.MODERN else Era.MODERN
    return in_era(unit, era, wanted)


def in_era(unit: Unit, era: Era, wanted: Handshake) -> Handshake:
    # Only a private legacy server hears one host's capabilities when it is opened.
    own = era is Era.LEGACY and is_private(unit)
    return Handshake(era, wanted.capabilities if own else EVERYTHING)
