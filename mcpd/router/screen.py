"""Stands between what a backend's servers list and what its clients see."""

from __future__ import annotations

from typing import TYPE_CHECKING

import trio

from mcpd.catalog.listing import Listing
from mcpd.catalog.pins import Pins
from mcpd.policy.pins import Definition

if TYPE_CHECKING:
    from mcpd.router.backend import Backend

_SAVE_PAUSE = 2


class Screen:
    def __init__(self, backend: Backend, pins: Pins) -> None:
        self._backend = backend
        self._pins = pins
        self._screened: dict[int, tuple[Listing, Listing]] = {}  # by the id of the first
        self._is_retrying = False

    def shown(self, listing: Listing) -> Listing:
        """The same object each time, since views compare listings by identity."""
        if not self._backend.unit.is_pinned:
            return listing
        if id(listing) not in self._screened:
            current = self._screened.keys() & map(id, self._listings())
            self._screened = {key: self._screened[key] for key in current}
            shown = self._pins.screen(listing, self._backend.workspace)
            self._screened[id(listing)] = listing, shown
            if self._pins.is_unsaved and not self._is_retrying:
                self._is_retrying = True
                self._backend.spawn(self._retry_saving)
        return self._screened[id(listing)][1]

    def held(self) -> list[Definition]:
        """From any client."""
        return [d for listing in self._listings() for d in self.shown(listing).held.values()]

    def _listings(self) -> list[Listing]:
        live = [run.handler.lists.listing for run in self._backend.service.runs if run.ready]
        return self._backend.catalogue.variants + live

    def reconsider(self) -> None:
        """More has been approved, or pins have been turned on or off."""
        self._screened.clear()
        for run in self._backend.service.runs:
            run.handler.note_held()

    async def _retry_saving(self) -> None:
        while self._pins.is_unsaved:
            await trio.sleep(_SAVE_PAUSE)
            if self._backend.retired.is_set():  # the unit may have been purged
                return
            self._pins.save()
        self._is_retrying = False
        self._backend.rescreen()
