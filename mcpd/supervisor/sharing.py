"""Decides the era of a server's handshake, and whether other clients may share the server."""

from collections.abc import Mapping
from typing import NamedTuple

from mcpd.config.unit import Unit
from mcpd.protocol.capabilities import EVERYTHING
from mcpd.protocol.messages import Json
from mcpd.protocol.revisions import Era


class Handshake(NamedTuple):
    """The parameters of a handshake: those that a client wants, or those that were used."""

    era: Era
    capabilities: Json


NEUTRAL = Handshake(Era.MODERN, EVERYTHING)  # mcpd uses this when no client is waiting.


def is_private(unit: Unit) -> bool:
    """Sharing is opt-in: a server of either era may keep a login or a choice for its client."""
    return unit.share not in ("all", "workspace")


def settle(unit: Unit, speaks: Mapping[Era, bool], wanted: Handshake) -> Handshake:
    """Choose the client's era, unless the unit forbids it or the server does not speak it."""
    era = wanted.era
    if unit.protocol != "auto":
        era = Era(unit.protocol)
    elif not speaks.get(era, True):
        era = Era.LEGACY if era is Era.MODERN else Era.MODERN
    return in_era(unit, era, wanted)


def in_era(unit: Unit, era: Era, wanted: Handshake) -> Handshake:
    # Only a private legacy server is told the capabilities of its own client.
    if era is Era.LEGACY and is_private(unit):
        return Handshake(era, wanted.capabilities)
    return Handshake(era, EVERYTHING)
