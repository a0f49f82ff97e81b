"""Tells a server that words its definitions for each kind of host from one that has changed."""

from __future__ import annotations

from typing import TYPE_CHECKING

from mcpd.policy import screening
from mcpd.policy.pins import Definition
from mcpd.router.catalogue import digest
from mcpd.router.listing import Listing
from mcpd.router.pins import definitions
from mcpd.supervisor import sharing
from mcpd.supervisor.sharing import NEUTRAL, Terms

if TYPE_CHECKING:
    from mcpd.router.backend import Backend


async def settle(backend: Backend, terms: Terms, listing: Listing) -> None:
    """Pin what a fresh instance lists, if this is the first sight of it for this kind of host."""
    if not backend.unit.is_pinned:
        return
    pins, kind_of_host = backend.pins, digest(terms)
    held = list(backend.shown(listing).held.values())
    is_first = kind_of_host not in pins.terms and _can_compare(backend, terms)
    if held and is_first and not any(screening.clues(each.value).key_files for each in held):
        control = await backend.sample()
        if control and _is_unchanged(backend, definitions(control, backend.workspace), held):
            pins.trust(held, "for a new kind of host")
            backend.rescreen()
    pins.saw(kind_of_host, backend.catalogue.fingerprint)


def _is_unchanged(backend: Backend, control: list[Definition], held: list[Definition]) -> bool:
    """Leaving a reworded definition out of the control proves nothing about it."""
    approved = backend.pins.approved
    reworded = {each.key for each in held if approved.latest(each.key)}
    return all(each in approved for each in control) and reworded <= {each.key for each in control}


def _can_compare(backend: Backend, terms: Terms) -> bool:
    """The code must be the same, and a server that may own a store cannot run twice."""
    unit = backend.unit
    return (
        backend.pins.code == backend.catalogue.fingerprint
        and unit.share not in ("all", "workspace")
        and terms != sharing.settle(unit, backend.service.speaks, NEUTRAL)
    )
