"""The declared units. Each has a backend for every workspace in which it is used.

The registry reads no configuration. It is given each new snapshot, and compares it with the last:

1. A unit that has not changed keeps its backends and its running servers.
2. An edit that needs no restart is applied to the backends in place. So is a grant that the user
   gave with `always`, since running servers get that as they need it.
3. After any other edit, the backends retire, and new ones are made when a client needs them.
4. A retiring backend finishes its open calls, unless the edit took a right or a secret away.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path

import structlog
import trio

from mcpd.approvals.question import Answer, Question
from mcpd.approvals.queue import RequestQueue
from mcpd.audit.writer import AuditLog
from mcpd.catalog.cache import CatalogCache
from mcpd.catalog.pins import Pins
from mcpd.config.edits import Effect, effect, voids_answers, without_live_keys, without_new_paths
from mcpd.config.references import needs_workspace
from mcpd.config.settings import Profile
from mcpd.config.unit import Unit
from mcpd.confine.plan import is_outdated
from mcpd.confine.system import SystemPaths
from mcpd.confine.workspace import WorkspaceLinks
from mcpd.launcher.homes import workspace_label
from mcpd.launcher.launch import LaunchContext
from mcpd.loader.code_versions import read_version, sources_changed
from mcpd.loader.snapshot import LoadedUnit, Snapshot
from mcpd.router.background import Background
from mcpd.router.caller import ClientView
from mcpd.router.questions.needs import UnitRequests
from mcpd.router.units.backend import Backend, OnListingChange
from mcpd.router.units.entry import UnitEntry
from mcpd.router.units.transports import TransportFactory
from mcpd.supervisor.machine import Signal
from mcpd.supervisor.quarantine import EVERYWHERE, Quarantines
from mcpd.supervisor.unit_log import UnitLog
from mcpd_sandbox.cgroups import Cgroups

log = structlog.get_logger()


class UnitRegistry:
    """`on_units_changed` is called after units were added, removed or replaced."""

    def __init__(
        self,
        snapshot: Snapshot,
        cgroups: Cgroups,
        make_transport: TransportFactory,
        background: Background,
        on_listing_change: OnListingChange,
        on_units_changed: Callable[[], None],
    ) -> None:
        self.snapshot = snapshot
        self.paths = snapshot.system.paths
        self.cgroups = cgroups
        self.entries: dict[str, UnitEntry] = {}
        self.queue = RequestQueue(self._record_answer)
        self.own_ports: set[int] = set()  # No sandbox may reach these.
        self.workspace_links = WorkspaceLinks()
        self._launch_context = LaunchContext(self._read_system, cgroups, lambda: self.own_ports)
        self._make_transport = make_transport
        self._background = background
        self._on_listing_change = on_listing_change
        self._on_units_changed = on_units_changed
        self._retiring: set[Backend] = set()  # It includes those of units that were removed.
        self._sandbox_checks: set[trio.Event] = set()
        self._learn_secrets()
        self._update_entries()

    # Views

    def entries_in(self, view: ClientView) -> Mapping[str, UnitEntry]:
        profile = self.profile_of(view)
        if view.unit is not None:
            names: tuple[str, ...] = (view.unit,)
        elif profile:
            names = profile.units
        else:
            return self.entries
        return {name: self.entries[name] for name in names if name in self.entries}

    def profile_of(self, view: ClientView) -> Profile | None:
        if view.profile is None:
            return None
        # A profile that has gone from the settings shows nothing, rather than everything.
        return self.snapshot.settings.profiles.get(view.profile, Profile(units=()))

    # Snapshots

    def apply(self, snapshot: Snapshot) -> bool:
        """Make the entries match the snapshot. Return whether its settings or units are new."""
        before = self.snapshot
        if snapshot is before:
            return False
        self.snapshot = snapshot
        self._learn_secrets()
        if snapshot == before:
            return False
        self._update_entries()
        self._on_units_changed()
        return True

    async def sandboxes_checked(self) -> None:
        """Wait until each sandbox that the snapshot has made unsafe is told to stop."""
        for checked in list(self._sandbox_checks):
            await checked.wait()

    async def settled(self) -> None:
        """Wait until every running sandbox has been brought in line with the snapshot."""
        await self.sandboxes_checked()
        for entry in list(self.entries.values()):
            for backend in entry.all_backends():
                await backend.transport.settled()

    def _read_system(self) -> SystemPaths:
        return replace(
            self.snapshot.read_system_again(), workspace_links=self.workspace_links.all()
        )

    def _record_answer(self, question: Question, answer: Answer) -> None:
        entry = self.entries.get(question.unit)
        if entry:
            detail = f"{answer}: {question.kind} {question.subject}"
            entry.unit_log.record("state", "answered", detail)

    def _learn_secrets(self) -> None:
        for unit, name, value in self.snapshot.secret_values:
            self._launch_context.secrets.learn(unit, name, value)

    def _update_entries(self) -> None:
        for problem in self.snapshot.settings_problems:
            log.error("invalid settings", problem=str(problem))
        for name in self.entries.keys() - self.snapshot.units.keys():
            self._retire(self.entries[name], Effect.STOP)
            self.entries[name].requests.is_removed = True
            self.entries[name].requests.forget()
        earlier = self.entries
        self.entries = {}
        for name, declared in self.snapshot.units.items():
            is_new = name not in earlier
            entry = self._new_entry(name, declared) if is_new else earlier[name]
            self.entries[name] = entry
            if not is_new and entry.declared == declared:
                continue
            for problem in declared.problems:
                log.error("invalid unit", unit=name, problem=str(problem))
            if not is_new:
                self._apply_edit(entry, declared)
            self._start_if_always(entry)
        for entry in self.entries.values():
            self._check_sandboxes(entry)

    def _new_entry(self, name: str, declared: LoadedUnit) -> UnitEntry:
        audit_log = AuditLog(self.paths.unit_audit(name), name, self._background.spawn)
        unit_log = UnitLog(self.paths.log(name), audit_log)
        pins = Pins(self.paths, name, unit_log)
        quarantines = self._quarantines(name, declared)
        requests = UnitRequests(name, declared.file, self.queue, lambda: self.snapshot.system)
        return UnitEntry(name, declared, unit_log, quarantines, pins, requests)

    def _quarantines(self, name: str, declared: LoadedUnit) -> Quarantines:
        keys = declared.document.keys() if declared.unit and declared.document else None
        return Quarantines(self.paths.quarantine(name), keys)

    def _apply_edit(self, entry: UnitEntry, declared: LoadedUnit) -> None:
        before = entry.declared
        entry.declared = declared
        old, new = before.unit, declared.unit
        has_same_secrets = before.secrets == declared.secrets
        if old != new:
            entry.unit_log.hints.clear()
            entry.unit_log.audit_log.event("state", "edited", str(declared.file))
            entry.quarantines = self._quarantines(entry.name, declared)
        if old is None or (old == new and has_same_secrets):
            return
        if voids_answers(old, new):
            entry.requests.forget()
        kept_paths = entry.requests.kept_paths
        needed = effect(old, new and without_new_paths(old, new, kept_paths))
        if new:
            kept_paths -= {*new.files.read, *new.files.write} - {*old.files.read, *old.files.write}
        if new and needed is Effect.AMEND and has_same_secrets:
            for backend in entry.backends.values():
                backend.amend(new)
        else:
            removed_secrets = before.secrets.keys() - declared.secrets.keys()
            self._retire(entry, Effect.STOP if removed_secrets else needed)
        for backend in entry.retiring:
            backend.transport.allow(new.reach() if new else [])

    def _check_sandboxes(self, entry: UnitEntry) -> None:
        """Stop the unit if its sandbox reaches a secret's file or code that another now names."""
        running = [
            (run.instance.plan, backend.unit)
            for backend in entry.all_backends()
            for run in backend.service.runs
            if run.instance.plan
        ]
        if not running:
            return
        system = self.snapshot.system
        checked = trio.Event()

        def any_is_outdated() -> bool:
            return any(is_outdated(plan, unit, system) for plan, unit in running)

        async def check() -> None:
            must_stop = True  # The unit also stops if the check itself fails.
            try:
                must_stop = await trio.to_thread.run_sync(any_is_outdated, abandon_on_cancel=True)
            finally:
                if must_stop:
                    self._retire(entry, Effect.STOP)
                    self._on_units_changed()
                self._sandbox_checks.discard(checked)
                checked.set()

        self._sandbox_checks.add(checked)
        self._background.spawn(check)

    # Backends

    def backend(self, entry: UnitEntry, workspace: Path | None) -> Backend | None:
        """Return the unit's backend for this workspace, and make it if it is the first use."""
        unit = entry.declared.unit
        if unit is None or entry.obstacle(workspace):
            return None
        if not needs_workspace(unit):
            workspace = None
        if workspace not in entry.backends:
            entry.backends[workspace] = self._new_backend(entry, unit, workspace)
        return entry.backends[workspace]

    def _new_backend(self, entry: UnitEntry, unit: Unit, workspace: Path | None) -> Backend:
        label = workspace_label(workspace)
        cache = CatalogCache(self.paths.catalogues(entry.name) / f"{label}.json")
        backend = Backend(
            entry.name,
            unit,
            workspace,
            cache=cache,
            pins=entry.pins,
            requests=entry.requests,
            unit_log=entry.unit_log,
            rate_limiter=entry.rate_limiter,
            transport=self._make_transport(entry.name, unit, workspace, self._launch_context),
            predecessors=[each for each in entry.retiring if each.workspace == workspace],
            background=self._background,
            on_listing_change=self._on_listing_change,
        )
        self._background.spawn(self._follow_code, entry, backend, cache)
        backend.service.on_quarantine = lambda state: entry.quarantines.add(label, state)
        quarantine = entry.quarantines.find(label)
        if quarantine:
            backend.service.restore_quarantine(quarantine)
        elif entry.stopped:
            backend.service.signal(Signal.STOP)
        return backend

    async def _follow_code(self, entry: UnitEntry, backend: Backend, cache: CatalogCache) -> None:
        """Load the catalog of this version of the code, and renew the unit if that is edited."""
        unit, workspace = backend.unit, backend.workspace
        try:
            version = await read_version(unit, self.snapshot.system, workspace)
            await trio.to_thread.run_sync(cache.load, without_live_keys(unit), *version)
        finally:
            backend.on_cache_loaded()
        while unit.watch and backend in entry.backends.values():
            has_changed = await sources_changed(unit, self.paths.user, workspace, version)
            if has_changed and backend in entry.backends.values():
                self.renew(entry)

    def renew(self, entry: UnitEntry) -> None:
        """Replace the unit's instances and its catalog, because its code has changed."""
        backends = list(entry.backends.values())
        self._retire(entry, Effect.DRAIN)
        # The old code caused its quarantines, unless the user ordered one for every workspace.
        if not entry.quarantines.find(EVERYWHERE):
            entry.quarantines.clear()
        for backend in backends:
            self._on_listing_change(backend, "tools", None)
        self._start_if_always(entry)

    def _start_if_always(self, entry: UnitEntry) -> None:
        unit = entry.declared.unit
        if unit is None or unit.start != "always" or entry.stopped:
            return
        backend = self.backend(entry, None)
        if backend:
            backend.service.keep_warm()

    def _retire(self, entry: UnitEntry, needed: Effect) -> None:
        async def retire(backend: Backend) -> None:
            await backend.retire()
            entry.retiring.discard(backend)
            self._retiring.discard(backend)

        for backend in entry.backends.values():
            entry.retiring.add(backend)
            self._retiring.add(backend)
            self._background.spawn(retire, backend)
        entry.backends.clear()
        if needed is Effect.STOP:
            for backend in entry.retiring:
                backend.service.signal(Signal.STOP)

    async def stop_all(self) -> None:
        backends = list(self._retiring)
        for entry in self.entries.values():
            entry.stopped = True
            backends += entry.backends.values()
        for backend in backends:
            backend.service.signal(Signal.STOP)
        for backend in backends:
            await backend.service.settled()
