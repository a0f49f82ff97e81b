"""Knows every caller, and keeps each one's index true as units and listings change."""

import weakref
from pathlib import Path

import trio

from mcpd.base.errors import Code
from mcpd.catalog.listing import Kind
from mcpd.config.references import needs_workspace, project_of
from mcpd.config.settings import Profile
from mcpd.confine.workspace import HOW_TO_GIVE
from mcpd.loader.snapshot import Snapshot
from mcpd.protocol.messages import INVALID_PARAMS, RpcError
from mcpd.router import roots
from mcpd.router.backend import Backend, Obstacle
from mcpd.router.background import Background
from mcpd.router.caller import Caller, View
from mcpd.router.entry import Entry
from mcpd.router.index import Index
from mcpd.router.registry import Registry
from mcpd.supervisor.service import UnavailableError
from mcpd_sandbox.cgroups import Cgroups

_REFRESH_PATIENCE = 1  # after this, a busy server's last list is served


class Router:
    def __init__(self, snapshot: Snapshot, cgroups: Cgroups, nursery: trio.Nursery) -> None:
        self.background = Background(nursery)
        self.registry = Registry(
            snapshot, cgroups, self.background, self._on_change, self._follow_units
        )
        self.callers: set[Caller] = set()
        self._indexes = weakref.WeakValueDictionary[object, Index]()

    @property
    def user_home(self) -> Path:
        return self.registry.snapshot.system.user

    def _follow_units(self) -> None:
        """Bring every caller up to date after units were added, removed or replaced."""
        for caller in self.callers:
            self.reindex(caller)
            for backend in self.index(caller).listings if caller.listed else ():
                backend.cataloguing()  # the host hears of a new unit once its list is known
            subscribed = {unit for watch in caller.watches for unit, _ in watch.resources}
            for name in subscribed & self.index(caller).backends.keys():
                self.background.spawn(_rejoin, self.index(caller).backends[name], caller)

    def check(self, view: View) -> None:
        """Raise RpcError unless the view exists."""
        registry = self.registry
        for kind, name, known in [
            ("unit", view.unit, [*registry.entries]),
            ("profile", view.profile, [*registry.snapshot.settings.profiles]),
        ]:
            if name is not None and name not in known:
                others = ", ".join(known) or "none; see `mcpd check`"
                raise RpcError(INVALID_PARAMS, f'there is no {kind} "{name}" (known: {others})')

    def admit(self, caller: Caller) -> Caller:
        self.callers.add(caller)
        return caller

    def dismiss(self, caller: Caller) -> None:
        caller.gone = True
        caller.watches.clear()
        self.callers.discard(caller)
        for parking in list(caller.parked.values()):
            parking.expire()
        for backend in caller.backends:
            self.background.spawn(backend.dismiss, caller)

    def entries(self, view: View) -> dict[str, Entry]:
        entries = self.registry.entries
        if view.unit is not None:
            return {name: entries[name] for name in entries.keys() & {view.unit}}
        if profile := self._profile(view):
            return {name: entries[name] for name in profile.units if name in entries}
        return entries

    def served(self, caller: Caller) -> dict[str, Entry]:
        """The view's units, without those of other projects."""
        entries = self.entries(caller.view).items()
        return {name: entry for name, entry in entries if not self._other_project(entry, caller)}

    def obstacle(self, entry: Entry, caller: Caller) -> Obstacle | None:
        """Why the unit does not serve this caller, and what the user can do."""
        if project := self._other_project(entry, caller):
            text = f"it serves only the project {project}; {HOW_TO_GIVE}."
            return Obstacle(Code.OTHER_PROJECT, text)
        return entry.obstacle(caller.workspace)

    def _other_project(self, entry: Entry, caller: Caller) -> Path | None:
        """The unit's project, if the caller works outside it."""
        unit = entry.declared.unit
        project = project_of(unit, self.user_home) if unit else None
        if project and caller.workspace and caller.workspace.is_relative_to(project):
            return None
        return project

    def _profile(self, view: View) -> Profile | None:
        if view.profile is None:
            return None
        # A profile that has gone from the settings shows nothing, rather than everything.
        return self.registry.snapshot.settings.profiles.get(view.profile, Profile(units=()))

    def index(self, caller: Caller) -> Index:
        if caller.index is None:
            caller.index = self._build_index(caller)
        return caller.index

    def _build_index(self, caller: Caller) -> Index:
        entries = self.served(caller).values()
        backends = filter(None, (self.registry.backend(e, caller.workspace) for e in entries))
        listings = {backend: backend.listing_for(caller) for backend in backends}
        merged, profile = caller.view.merged, self._profile(caller.view)
        # An index holds its listings, so their ids stay theirs for as long as this key lives.
        key = (
            merged,
            profile,
            tuple((b, b.unit.tools, id(listing)) for b, listing in listings.items()),
        )
        return self._indexes.setdefault(key, Index(listings, merged, profile))

    def reindex(self, caller: Caller, announced: str | None = None) -> None:
        """Rebuild the index, and tell the host of the lists that are no longer as it knows them."""
        old, caller.index = caller.index, None
        if old is None:
            return
        new = self.index(caller)
        changed = {name for name in caller.listed if old.sources(name) != new.sources(name)}
        for name in sorted(changed | {announced} if announced else changed):
            for watch in caller.watches:
                if name in watch.lists:
                    watch.send(f"notifications/{name}/list_changed", {})

    def _on_change(
        self, backend: Backend, announced: str | None, only: list[Caller] | None
    ) -> None:
        for caller in self.callers:
            if caller.index and backend in caller.index.listings:
                told = announced if only is None or caller in only else None
                if told or caller.index.listings[backend] is not backend.listing_for(caller):
                    self.reindex(caller, told)

    async def find_workspace(self, caller: Caller) -> None:
        """Ask the host for its roots, once, if that matters to some unit in the view."""
        units = (entry.declared.unit for entry in self.entries(caller.view).values())
        if (
            caller.may_ask_roots
            and caller.session
            and any(unit.project or needs_workspace(unit) for unit in units if unit)
        ):
            found = await roots.workspace_of(caller.session, self.registry.snapshot.system.writers)
            if caller.may_ask_roots and found:
                caller.workspace = found
                self.reindex(caller)
            caller.may_ask_roots = False

    async def await_catalogues(self, caller: Caller) -> None:
        """Catalogue the view's new units, and wait for those that are not late yet."""
        attempts = {backend: backend.cataloguing() for backend in self.index(caller).listings}
        for backend, attempt in attempts.items():
            if attempt is not None:
                with trio.move_on_at(backend.catalogue_due):
                    await attempt.wait()

    async def await_fresh(self, caller: Caller, kind: Kind, backends: list[Backend]) -> None:
        upstreams = filter(None, (backend.upstream_for(caller) for backend in backends))
        events = (upstream.lists.refresh_if_doubtful(kind) for upstream in upstreams)
        if pending := [event for event in events if event is not None]:
            with trio.move_on_after(_REFRESH_PATIENCE):
                for refreshed in pending:
                    await refreshed.wait()


async def _rejoin(backend: Backend, caller: Caller) -> None:
    try:
        await backend.acquire(caller)
    except UnavailableError:
        return  # the service keeps the wish, and meets it when it can
