"""Keeps the listing of a running instance up to date."""

from collections.abc import Awaitable, Callable, Container
from functools import partial
from typing import NamedTuple

import msgspec
import trio

from mcpd.catalog.listing import (
    KINDS,
    TOOLS,
    FetchedList,
    Listing,
    ListKind,
    checked_server_info,
    fetch,
    find_undeclared,
)
from mcpd.supervisor.instance import Instance
from mcpd.supervisor.pending import NoReplyError

STARTUP_WINDOW = 3  # What a server registers within this many seconds is part of its start.
_LIST_TIMEOUT = 10  # It does not apply to the first list of tools, which a start needs.
_MIN_UNUSED_LIFETIME = 5
_REFRESH_PAUSE = 0.05  # A server that announces changes without end must not take all the CPU.


class _LastFetch(NamedTuple):
    time: float
    lifetime: float
    calls: int  # The instance had got this many calls by then.


class LiveLists:
    """`on_change` is called after each refresh, with the capability if the server announced it."""

    def __init__(
        self,
        instance: Instance,
        count_calls: Callable[[], int],
        spawn: Callable[[Callable[[], Awaitable[None]]], None],
        on_change: Callable[[str | None], None],
    ) -> None:
        self.listing = Listing(instance.server_info, {})
        self._instance = instance
        self._count_calls = count_calls
        self._spawn = spawn
        self._on_change = on_change
        self._fetches: dict[ListKind, _LastFetch] = {}
        self._announcements = trio.lowlevel.ParkingLot()
        self._stale: set[ListKind] = set()
        self._announced: set[ListKind] = set()
        self._refreshing: dict[ListKind, trio.Event] = {}

    async def load(self, earlier: Listing | None) -> None:
        """Read every list for the first time. Raises NoReplyError if the tools cannot be read."""
        self._instance.set_server_info(await find_undeclared(self._instance))
        server_info = checked_server_info(self._instance)
        self.listing = Listing(server_info, earlier.lists if earlier else {})
        self._stale.clear()
        self._store(TOOLS, await fetch(self._instance, TOOLS))
        await self._wait_for_late_tools(earlier)
        for kind in KINDS:
            if kind is not TOOLS:
                await self._fetch_or_keep(kind)
        # What a server adds right after the handshake is part of its first listing.
        for kind in list(self._stale):
            self._stale.remove(kind)
            await self._fetch_or_keep(kind)

    async def _wait_for_late_tools(self, earlier: Listing | None) -> None:
        """Wait for the tools that came late before, or for any if a new server has none yet."""
        expected = set(earlier.late_tools if earlier else ())
        expects_any = earlier is None and self.listing.server_info.offers("tools")
        early = self.listing.items(TOOLS)

        def is_incomplete() -> bool:
            tools = self.listing.items(TOOLS)
            return bool(expected - tools.keys()) or (expects_any and not tools)

        deadline = trio.current_time() + STARTUP_WINDOW
        while is_incomplete() and trio.current_time() < deadline:
            if TOOLS not in self._stale:
                with trio.move_on_at(deadline):
                    await self._announcements.park()
            await trio.sleep(_REFRESH_PAUSE)
            self._stale.discard(TOOLS)
            await self._fetch_or_keep(TOOLS)
        self.mark_late_tools(early.keys() - expected)

    def mark_late_tools(self, early: Container[str]) -> None:
        """Note that the next start must wait for each tool that is not among the early ones."""
        known = self.listing.late_tools
        late = [name for name in self.listing.items(TOOLS) if name not in early or name in known]
        if late != known:
            self.listing = msgspec.structs.replace(self.listing, late_tools=late)

    def on_announced(self, notification: str) -> None:
        kinds = {kind for kind in KINDS if kind.notification == notification}
        self._stale |= kinds
        self._announcements.unpark_all()
        if self._instance.is_ready:
            self._announced |= kinds
            self.refresh_stale()

    def refresh_stale(self) -> None:
        for kind in self._stale - self._refreshing.keys():
            self._refreshing[kind] = trio.Event()
            self._spawn(partial(self._refresh_until_stable, kind))

    def refresh(self, kind: ListKind) -> trio.Event:
        self._stale.add(kind)
        self.refresh_stale()
        return self._refreshing[kind]

    def refresh_if_old(self, kind: ListKind) -> trio.Event | None:
        """Return an event that is set when the list is current, or None if it is current now."""
        if kind not in self._refreshing and self._is_old(kind):
            return self.refresh(kind)
        return self._refreshing.get(kind)

    def _is_old(self, kind: ListKind) -> bool:
        """Even a server that promises to announce changes may make one in silence."""
        last = self._fetches.get(kind)
        if last is None:
            return False
        lifetime = last.lifetime
        if last.calls == self._count_calls():
            lifetime = max(lifetime, _MIN_UNUSED_LIFETIME)
        return trio.current_time() - last.time >= lifetime

    def lifetime(self, kind: ListKind) -> float:
        """Return the seconds for which the server says that the list stays true from now."""
        last = self._fetches.get(kind)
        return max(0, last.time + last.lifetime - trio.current_time()) if last else 0

    async def _refresh_until_stable(self, kind: ListKind) -> None:
        try:
            while kind in self._stale:
                self._stale.remove(kind)
                was_announced = kind in self._announced
                self._announced.discard(kind)
                await self._fetch_or_keep(kind)
                self._on_change(kind.capability if was_announced else None)
                if kind in self._stale:
                    await trio.sleep(_REFRESH_PAUSE)
        finally:
            self._refreshing.pop(kind).set()

    async def _fetch_or_keep(self, kind: ListKind) -> None:
        try:
            with trio.fail_after(_LIST_TIMEOUT) as scope, self._instance.timed(scope):
                self._store(kind, await fetch(self._instance, kind))
        except (NoReplyError, trio.TooSlowError) as error:
            self._store(
                kind, FetchedList(self.listing.items(kind), 0, self.listing.left_out_of(kind))
            )
            if not self._instance.exit_reason:
                cause = str(error) or "it took too long"
                self._instance.note(f"keeping its last {kind.method}: {cause}")

    def _store(self, kind: ListKind, fetched: FetchedList) -> None:
        if fetched.left_out != self.listing.left_out_of(kind):
            for note in fetched.left_out:
                self._instance.note(f"left out of {kind.method}: {note}")
        self.listing = self.listing.with_list(kind, fetched)
        self._fetches[kind] = _LastFetch(trio.current_time(), fetched.lifetime, self._count_calls())
