"""Keeps a running instance's listing true."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import trio

from mcpd.catalog.listing import KINDS, TOOLS, Fetched, Kind, Listing, fetch, greeting_of
from mcpd.supervisor.pending import NoReplyError

if TYPE_CHECKING:
    from mcpd.router.upstream import Upstream

_PATIENCE = 10  # for a list other than tools, without which the server is still of use
_MIN_LIFETIME = 5
_FLOOD_PAUSE = 0.05


class _Age(NamedTuple):
    since: float
    lifetime: float
    calls: int


class LiveLists:
    def __init__(self, upstream: Upstream) -> None:
        self.listing = Listing(upstream.instance.server_info, {})
        self._upstream = upstream
        self._ages: dict[Kind, _Age] = {}
        self._stale: set[Kind] = set()
        self._announced: set[Kind] = set()
        self._refreshing: dict[Kind, trio.Event] = {}

    async def load(self, earlier: Listing | None) -> None:
        """Read every list for the first time. Raises NoReplyError if the tools cannot be read."""
        greeting = greeting_of(self._upstream.instance)
        self.listing = Listing(greeting, earlier.lists if earlier else {})
        self._stale.clear()
        self._store(TOOLS, await fetch(self._upstream.instance, TOOLS))
        for kind in KINDS[1:]:
            await self._reread(kind)
        # What a server adds as soon as it is opened belongs to its first sight.
        for kind in list(self._stale):
            self._stale.remove(kind)
            await self._reread(kind)

    def on_changed(self, notification: str) -> None:
        kinds = {kind for kind in KINDS if kind.notification == notification}
        self._stale |= kinds
        if self._upstream.is_ready:
            self._announced |= kinds
            self.refresh_stale()

    def refresh_stale(self) -> None:
        for kind in self._stale - self._refreshing.keys():
            self._refreshing[kind] = trio.Event()
            self._upstream.backend.spawn(self._refresh, kind)

    def refresh_if_doubtful(self, kind: Kind) -> trio.Event | None:
        """An event for when this list can be trusted again, or None if it can be now."""
        # Even a server that promises to announce changes may make one without a word.
        if kind not in self._refreshing and (age := self._ages.get(kind)):
            elapsed = trio.current_time() - age.since
            unused = age.calls == self._upstream.calls
            if elapsed >= max(age.lifetime, _MIN_LIFETIME if unused else 0):
                return self.refresh(kind)
        return self._refreshing.get(kind)

    def refresh(self, kind: Kind) -> trio.Event:
        self._stale.add(kind)
        self.refresh_stale()
        return self._refreshing[kind]

    def lifetime(self, kind: Kind) -> float:
        age = self._ages.get(kind)
        return max(0, age.since + age.lifetime - trio.current_time()) if age else 0

    async def _refresh(self, kind: Kind) -> None:
        try:
            while kind in self._stale:
                self._stale.remove(kind)
                announced = kind in self._announced
                self._announced.discard(kind)
                await self._reread(kind)
                self._upstream.on_listing_changed(kind.capability if announced else None)
                if kind in self._stale:
                    await trio.sleep(_FLOOD_PAUSE)
        finally:
            self._refreshing.pop(kind).set()

    async def _reread(self, kind: Kind) -> None:
        instance = self._upstream.instance
        try:
            with trio.fail_after(_PATIENCE):
                self._store(kind, await fetch(instance, kind))
        except (NoReplyError, trio.TooSlowError) as error:
            self._store(kind, Fetched(self.listing.items(kind), 0))
            if not instance.exit_reason:
                instance.note(f"keeping its last {kind.method}: {str(error) or 'it took too long'}")

    def _store(self, kind: Kind, fetched: Fetched) -> None:
        self.listing = self.listing.with_items(kind, fetched.items)
        self._ages[kind] = _Age(trio.current_time(), fetched.lifetime, self._upstream.calls)
