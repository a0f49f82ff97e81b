"""All that the router keeps for one client, from its first message until it has gone.

1. `index` is always current. `reindex` replaces it whenever a unit, a listing, the client's
   capabilities or its workspace changes.
2. The client is told that a list has changed only if it may have cached that list, or if the
   server announced the change.
3. A backend serves the client only after `use` has noted it, so that `close` can let go of it.
"""

import contextlib
from collections.abc import Iterable, MutableMapping
from pathlib import Path

import trio

from mcpd.base.errors import Code
from mcpd.catalog.listing import ListKind
from mcpd.config.references import depends_on_project, project_of
from mcpd.confine.workspace import HOW_TO_GIVE
from mcpd.router.background import Background
from mcpd.router.caller import Caller
from mcpd.router.index import ViewIndex
from mcpd.router.questions import roots
from mcpd.router.questions.continuations import Continuations
from mcpd.router.questions.suspension import SuspendedCalls
from mcpd.router.units.backend import Backend
from mcpd.router.units.entry import UnitEntry
from mcpd.router.units.obstacle import Obstacle
from mcpd.router.units.registry import UnitRegistry
from mcpd.router.units.upstream import Upstream
from mcpd.router.uris import ResourceUris
from mcpd.supervisor.service import UnavailableError

_REFRESH_TIMEOUT = 1  # After this, a busy server's last list is served.


class Conversation:
    """`shared_indexes` lets clients that see the same listings use one index."""

    def __init__(
        self,
        caller: Caller,
        registry: UnitRegistry,
        shared_indexes: MutableMapping[object, ViewIndex],
        background: Background,
    ) -> None:
        self.caller = caller
        self.history = caller.history
        self.background = background
        self.uris = ResourceUris()
        self.suspended_calls = SuspendedCalls(background)
        self.continuations = Continuations()
        self._registry = registry
        self._shared_indexes = shared_indexes
        self._cached_lists: set[str] = set()  # These are capability names.
        self._used_backends: list[Backend] = []
        self.index = self._build_index()

    def close(self) -> None:
        self.caller.leave()
        self.suspended_calls.expire_all()
        for backend in self._used_backends:
            self.background.spawn(backend.dismiss, self.caller)

    # The units in the view

    def entry(self, unit: str) -> UnitEntry | None:
        return self._registry.entries_in(self.caller.view).get(unit)

    def served_entries(self) -> dict[str, UnitEntry]:
        """Return the view's units, without those of other projects."""
        entries = self._registry.entries_in(self.caller.view)
        return {name: entry for name, entry in entries.items() if not self._other_project(entry)}

    def obstacle(self, entry: UnitEntry) -> Obstacle | None:
        """Return the reason why the unit does not serve this client."""
        project = self._other_project(entry)
        if project:
            text = f"it serves only the project {project}; {HOW_TO_GIVE}."
            return Obstacle(Code.OTHER_PROJECT, text)
        return entry.obstacle(self.caller.workspace)

    def _other_project(self, entry: UnitEntry) -> Path | None:
        """Return the unit's project, if the client works outside it."""
        unit, workspace = entry.declared.unit, self.caller.workspace
        project = project_of(unit, self._registry.snapshot.system.user) if unit else None
        if project and workspace and workspace.is_relative_to(project):
            return None
        return project

    # The index

    def _build_index(self) -> ViewIndex:
        caller = self.caller
        listings = {}
        for entry in self.served_entries().values():
            backend = self._registry.backend(entry, caller.workspace)
            if backend:
                listings[backend] = backend.listing_for(caller)
        profile = self._registry.profile_of(caller.view)
        # An index keeps its listings alive, so no other object can take their ids meanwhile.
        contents = [(each, each.unit.tools, id(listing)) for each, listing in listings.items()]
        key = caller.view.merged, profile, tuple(contents)
        index = self._shared_indexes.get(key)
        if index is None:
            index = ViewIndex(listings, caller.view.merged, profile)
            self._shared_indexes[key] = index
        caller.set_asked_by_mcpd(index.may_ask)
        return index

    def reindex(self, announced: str | None = None) -> None:
        """Rebuild the index, and tell the client which of its lists have changed."""
        old = self.index
        self.index = self._build_index()
        changed = {name for name in self._cached_lists if self.index.differs_from(old, name)}
        if announced:
            changed.add(announced)
        for name in sorted(changed):
            for watch in self.caller.watches:
                if name in watch.lists:
                    watch.send(f"notifications/{name}/list_changed", {})

    def note_cached(self, capabilities: Iterable[str]) -> None:
        """The client may have cached these lists, so it must hear when they change."""
        self._cached_lists.update(capabilities)

    def on_listing_change(self, backend: Backend, announced: str | None) -> None:
        if backend not in self.index.listings:
            return
        if announced or self.index.listings[backend] is not backend.listing_for(self.caller):
            self.reindex(announced)

    def on_units_changed(self) -> None:
        self.reindex()
        if self._cached_lists:
            for backend in self.index.listings:
                # The client hears of a new unit once that has listed.
                backend.ensure_catalog(self.caller.workspace)
        subscribed = {unit for watch in self.caller.watches for unit, _ in watch.resources}
        for name in subscribed & self.index.backends.keys():
            self.background.spawn(self._resubscribe, self.index.backends[name])

    async def _resubscribe(self, backend: Backend) -> None:
        # If this start fails, the service will start an instance for this client later.
        with contextlib.suppress(UnavailableError):
            await self.acquire(backend)

    # Waiting for what the index lacks

    async def find_workspace(self) -> None:
        """Ask the client for its roots, once, if that matters to some unit in the view."""
        caller = self.caller
        if not (caller.may_ask_roots and caller.session and self._workspace_matters()):
            return
        writers = self._registry.snapshot.system.writers
        root = await roots.find_workspace(caller, writers, self._registry.workspace_links)
        if caller.may_ask_roots:  # Another request may have got its answer first.
            caller.settle_workspace(root)
            self.reindex()

    def _workspace_matters(self) -> bool:
        entries = self._registry.entries_in(self.caller.view).values()
        units = [entry.declared.unit for entry in entries]
        return any(depends_on_project(unit) for unit in units if unit)

    async def wait_for_catalogs(self) -> None:
        """Start each unit that has no catalog, and wait for those that are not late yet."""
        project = self.caller.workspace
        attempts = {backend: backend.ensure_catalog(project) for backend in self.index.listings}
        for backend, attempt in attempts.items():
            if attempt is not None:
                with trio.move_on_at(backend.catalog_deadline):
                    await attempt.wait()

    async def wait_for_fresh_lists(self, kind: ListKind, backends: Iterable[Backend]) -> None:
        refreshes = []
        for backend in backends:
            upstream = backend.upstream_for(self.caller)
            refreshed = upstream.lists.refresh_if_old(kind) if upstream else None
            if refreshed is not None:
                refreshes.append(refreshed)
        with trio.move_on_after(_REFRESH_TIMEOUT):
            for refreshed in refreshes:
                await refreshed.wait()

    # The servers that the client uses

    def use(self, backend: Backend) -> None:
        # A client may outlast any number of edits, so it forgets the backends that have retired.
        for retired in [each for each in self._used_backends if each.retired.is_set()]:
            self._used_backends.remove(retired)
            retired.service.leave(self.caller)
        if backend not in self._used_backends:
            self._used_backends.append(backend)

    async def acquire(self, backend: Backend) -> Upstream:
        """Wait until an instance of the backend serves this client. Raises UnavailableError."""
        self.use(backend)
        return await backend.acquire(self.caller)

    def upstreams(self) -> dict[Backend, Upstream]:
        """Return the instances that serve this client now."""
        return {
            backend: backend.service.serving[self.caller]
            for backend in self._used_backends
            if self.caller in backend.service.serving
        }
