"""Stands between what a backend's servers list and what its hosts see."""

from __future__ import annotations

from typing import TYPE_CHECKING

from mcpd.policy import screening
from mcpd.policy.pins import Definition
from mcpd.router.caller import Caller, View
from mcpd.router.catalogue import digest
from mcpd.router.listing import Listing
from mcpd.router.pins import Pins
from mcpd.supervisor import sharing
from mcpd.supervisor.machine import Signal
from mcpd.supervisor.service import Unavailable
from mcpd.supervisor.sharing import NEUTRAL, Terms

if TYPE_CHECKING:
    from mcpd.router.backend import Backend


class Screen:
    def __init__(self, backend: Backend, pins: Pins) -> None:
        self._backend = backend
        self._pins = pins
        self._screened: dict[int, tuple[Listing, Listing]] = {}  # by the id of the first

    def shown(self, listing: Listing) -> Listing:
        """The same object each time, since views compare listings by identity."""
        if not self._backend.unit.is_pinned:
            return listing
        if id(listing) not in self._screened:
            current = self._screened.keys() & map(id, self._listings())
            self._screened = {key: self._screened[key] for key in current}
            shown = self._pins.screen(listing, self._backend.workspace)
            self._screened[id(listing)] = listing, shown
        return self._screened[id(listing)][1]

    def held(self) -> list[Definition]:
        """From any host."""
        return [d for listing in self._listings() for d in self.shown(listing).held.values()]

    def _listings(self) -> list[Listing]:
        live = [run.attendant.lists.listing for run in self._backend.service.runs if run.ready]
        return self._backend.catalogue.variants + live

    def reconsider(self) -> None:
        """More has been approved, or pins have been turned on or off."""
        self._screened.clear()
        for run in self._backend.service.runs:
            run.attendant.note_held()

    async def meet(self, terms: Terms, listing: Listing) -> None:
        """Take in a fresh instance's listing. Wording for a new kind of host is not a change."""
        backend, pins, kind_of_host = self._backend, self._pins, digest(terms)
        if not backend.unit.is_pinned:
            return
        held = list(self.shown(listing).held.values())
        may_be_wording = held and kind_of_host not in pins.terms and self._can_compare(terms)
        if may_be_wording and not any(screening.clues(each.value).key_files for each in held):
            control = await self._sample()
            if control and self._is_unchanged(pins.definitions(control, backend.workspace), held):
                pins.trust(held, "for a new kind of host")
                backend.rescreen()
        pins.saw(kind_of_host, backend.catalogue.fingerprint)

    def _can_compare(self, terms: Terms) -> bool:
        """The code must be the same, and a server that may own a store cannot run twice."""
        backend, unit = self._backend, self._backend.unit
        return (
            self._pins.code == backend.catalogue.fingerprint
            and unit.share not in ("all", "workspace")
            and terms != sharing.settle(unit, backend.service.speaks, NEUTRAL)
        )

    async def _sample(self) -> Listing | None:
        """What one more instance, started for nothing else, lists to no host in particular."""
        twin = self._backend.unpinned_twin()
        try:
            await twin.service.acquire(Caller(View(twin.name)), NEUTRAL)
        except Unavailable:
            return None
        finally:
            twin.service.signal(Signal.STOP)
        return twin.catalogue.listing(NEUTRAL)

    def _is_unchanged(self, control: list[Definition], held: list[Definition]) -> bool:
        """Leaving a reworded definition out of the control proves nothing about it."""
        approved = self._pins.approved
        reworded = {each.key for each in held if approved.latest(each.key)}
        return all(d in approved for d in control) and reworded <= {d.key for d in control}
