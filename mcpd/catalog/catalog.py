"""What one version of a unit offers in one workspace, and what clients may see of that.

1. A listing is screened against the pins when it arrives, and again when the pins change.
2. Only screening can write: it may pin a unit's first listing, and it logs what it holds.
   Reading a screened listing has no effect.
3. Equal listings are one object wherever possible, because views compare listings by identity.
"""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from mcpd.catalog.cache import CatalogCache, choose_variant
from mcpd.catalog.listing import Listing
from mcpd.catalog.pins import Pins
from mcpd.protocol.revisions import Era
from mcpd.supervisor.sharing import Handshake


class ScreenedListing(NamedTuple):
    offered: Listing  # The server listed this.
    shown: Listing  # Clients see this. It is the same object if nothing is held.


class Catalog:
    """It is false until it has a listing. `on_unsaved` is called if the pins cannot be saved."""

    def __init__(
        self,
        cache: CatalogCache,
        pins: Pins,
        workspace: Path | None,
        is_pinned: bool,
        on_unsaved: Callable[[], None],
    ) -> None:
        self.is_pinned = is_pinned
        self._cache = cache
        self._pins = pins
        self._workspace = workspace
        self._on_unsaved = on_unsaved
        self._variants: dict[str, ScreenedListing] = {}  # It has the same keys as the cache.

    def __bool__(self) -> bool:
        return bool(self._variants)

    @property
    def speaks(self) -> dict[Era, bool]:
        return self._cache.speaks

    @property
    def cached(self) -> list[ScreenedListing]:
        return list(self._variants.values())

    def cached_for(self, handshake: Handshake) -> Listing | None:
        """Return what a client sees while no instance runs for it."""
        variant = choose_variant(self._variants, handshake)
        return variant.shown if variant else None

    def last_offered(self, handshake: Handshake) -> Listing | None:
        variant = choose_variant(self._variants, handshake)
        return variant.offered if variant else None

    def record(
        self, handshake: Handshake, listing: Listing, speaks: dict[Era, bool]
    ) -> ScreenedListing:
        """Screen and cache what a new instance has listed."""
        # A cached listing proves that the unit has had pins, so the pins must be written first.
        self.screen(listing)
        kept = self._cache.record(handshake, listing, speaks, is_pinned=self.is_pinned)
        self.screen_cached()
        return self.screen(kept)

    def trust_late(self, early: Listing, listing: Listing) -> None:
        if self.is_pinned:
            self._pins.trust_late(early, listing, self._workspace)

    def screen(self, listing: Listing) -> ScreenedListing:
        for variant in self._variants.values():
            if variant.offered is listing:
                return variant
        if not self.is_pinned:
            return ScreenedListing(listing, listing)
        shown = self._pins.screen(listing, self._workspace)
        if self._pins.is_unsaved:
            self._on_unsaved()
        return ScreenedListing(listing, shown)

    def screen_cached(self) -> None:
        """Screen each listing in the cache that has not been screened yet."""
        self._variants = {key: self.screen(each) for key, each in self._cache.variants.items()}

    def forget_screening(self) -> None:
        """The pins have changed. `screen_cached` must follow before the catalog is read."""
        self._variants = {}
