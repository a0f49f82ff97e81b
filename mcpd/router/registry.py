"""The units that are declared, each with a backend for every workspace that it is used in."""

import contextlib
from dataclasses import replace
from pathlib import Path

import structlog
import trio

from mcpd.audit.writer import AuditLog
from mcpd.base.json_store import StoreError
from mcpd.base.paths import Paths
from mcpd.catalog.cache import CatalogCache
from mcpd.catalog.pins import Pins
from mcpd.config.edits import Effect, effect, essence
from mcpd.config.references import needs_workspace
from mcpd.config.unit import Unit
from mcpd.confine.plan import is_outdated
from mcpd.confine.preflight import code_version
from mcpd.confine.system import ConfinementError, SystemPaths
from mcpd.confine.writers import Writers, granted_before
from mcpd.launcher.homes import workspace_label
from mcpd.launcher.launch import LaunchContext
from mcpd.loader.snapshot import LoadedUnit, load_snapshot, read_system, stamp
from mcpd.loader.watched_sources import source_stamp
from mcpd.router.backend import Backend, OnChange
from mcpd.router.background import Background
from mcpd.router.entry import Entry
from mcpd.secrets.provision import learn_stored
from mcpd.supervisor.machine import Signal
from mcpd.supervisor.quarantine import EVERYWHERE, Quarantines
from mcpd.supervisor.unit_log import UnitLog
from mcpd.transports.interface import ServerTransport
from mcpd.transports.stdio import StdioTransport
from mcpd_sandbox.cgroups import Cgroups

_SOURCE_POLL = 0.5

log = structlog.get_logger()


class Registry:
    def __init__(
        self, paths: Paths, cgroups: Cgroups, background: Background, on_change: OnChange
    ) -> None:
        self.paths = paths
        self.cgroups = cgroups
        self.entries: dict[str, Entry] = {}
        self.own_ports: set[int] = set()  # no sandbox reaches these
        self._stamp = stamp(paths, None)
        self.snapshot = load_snapshot(paths)
        self._grounds = LaunchContext(self._survey_site, cgroups, lambda: self.own_ports)
        self._retiring: set[Backend] = set()
        self._background = background
        self._on_change = on_change
        self._take_in()

    def refresh(self, *, forced: bool = False) -> bool:
        """Read the files again if they may say something new. Returns whether they did."""
        now = stamp(self.paths, self.snapshot)
        # A program or a granted folder that was missing may have appeared.
        awaited = any(entry.declared.may_heal for entry in self.entries.values())
        if now == self._stamp and not (awaited or forced):
            return False
        before, self.snapshot, self._stamp = (
            self.snapshot,
            load_snapshot(self.paths, self.snapshot),
            now,
        )
        if before == self.snapshot:
            return False
        self._take_in()
        return True

    def _take_in(self) -> None:
        learn_stored(self.paths, self._grounds.secrets)
        for problem in self.snapshot.settings_problems:
            log.error("invalid settings", problem=str(problem))
        for name in self.entries.keys() - self.snapshot.units.keys():
            self._retire(self.entries[name], Effect.STOP)
        old, self.entries = self.entries, {}
        for name, declared in self.snapshot.units.items():
            if name in old and old[name].declared == declared:
                self.entries[name] = old[name]
                continue
            for problem in declared.problems:
                log.error("invalid unit", unit=name, problem=str(problem))
            entry = self.entries[name] = old.get(name) or self._new_entry(name, declared)
            if name in old:
                self._update(entry, declared)
            self._warm(entry)
        for entry in self.entries.values():
            if self._reaches_too_far(entry):
                self._retire(entry, Effect.STOP)

    def _new_entry(self, name: str, declared: LoadedUnit) -> Entry:
        audit_log = AuditLog(self.paths.unit_audit(name), name, self._background.spawn)
        unit_log = UnitLog(self.paths.log(name), audit_log)
        pins = Pins(self.paths, name, unit_log)
        return Entry(name, declared, unit_log, self._quarantines(name, declared), pins)

    def _reaches_too_far(self, entry: Entry) -> bool:
        """Its sandbox may have been built before another unit named a secret's file, or code."""
        return any(
            is_outdated(run.instance.plan, backend.unit, self.snapshot.system)
            for backend in [*entry.backends.values(), *entry.retiring]
            for run in backend.service.runs
            if run.instance.plan
        )

    def writers(self) -> Writers:
        """Read anew, since a sandbox may have been started for another workspace."""
        writers = self.snapshot.system.writers
        with contextlib.suppress(StoreError):  # the survey has allowed for that
            return replace(writers, granted=writers.granted | granted_before(self.paths))
        return writers

    def _quarantines(self, name: str, declared: LoadedUnit) -> Quarantines:
        keys = declared.document.keys() if declared.unit and declared.document else None
        return Quarantines(self.paths.quarantine(name), keys)

    def _update(self, entry: Entry, declared: LoadedUnit) -> None:
        before, entry.declared = entry.declared, declared
        old, new = before.unit, declared.unit
        if old != new:
            entry.unit_log.hints.clear()
            entry.unit_log.audit_log.event("state", "edited", str(declared.file))
            entry.quarantines = self._quarantines(entry.name, declared)
        if old is None or (old == new and before.secrets == declared.secrets):
            return
        needed = effect(old, new)
        if new and needed is Effect.AMEND and before.secrets == declared.secrets:
            for backend in entry.backends.values():
                backend.amend(new)
        else:
            was_removed = bool(before.secrets.keys() - declared.secrets.keys())
            self._retire(entry, Effect.STOP if was_removed else needed)
        for backend in entry.retiring:
            backend.transport.allow(new.reach() if new else [])

    def renew(self, entry: Entry) -> None:
        """The unit's code has changed, so replace its instances and its catalogue."""
        backends = list(entry.backends.values())
        self._retire(entry, Effect.DRAIN)
        if not entry.quarantines.find(EVERYWHERE):  # that one is the user's, not the old code's
            entry.quarantines.clear()
        for backend in backends:
            self._on_change(backend, "tools", None)
        self._warm(entry)

    def _warm(self, entry: Entry) -> None:
        unit = entry.declared.unit
        is_wanted = unit and unit.start == "always" and not entry.stopped
        if is_wanted and (backend := self.backend(entry, None)):
            backend.service.keep_warm()

    async def _renew_on_edit(self, entry: Entry, backend: Backend, sources: object) -> None:
        facts = backend.unit, self.paths.user, backend.workspace
        while await trio.to_thread.run_sync(source_stamp, *facts) == sources:
            await trio.sleep(_SOURCE_POLL)
            if backend not in entry.backends.values():
                return
        self.renew(entry)

    def _retire(self, entry: Entry, needed: Effect) -> None:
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

    def backend(self, entry: Entry, workspace: Path | None) -> Backend | None:
        unit = entry.declared.unit
        if unit is None or entry.obstacle(workspace):
            return None
        workspace = workspace if needs_workspace(unit) else None
        if workspace not in entry.backends:
            entry.backends[workspace] = self._new_backend(entry, unit, workspace)
        return entry.backends[workspace]

    def _new_backend(self, entry: Entry, unit: Unit, workspace: Path | None) -> Backend:
        name, label, version = entry.name, workspace_label(workspace), None
        with contextlib.suppress(ConfinementError, OSError):  # the start will report it
            version = code_version(unit, self.snapshot.system, workspace)
        file = self.paths.catalogues(name) / f"{label}.json"
        sources = source_stamp(unit, self.paths.user, workspace)
        backend = Backend(
            entry,
            unit,
            workspace,
            CatalogCache(file, essence(unit), version, sources),
            self._transport(name, unit, workspace),
            self._background,
            self._on_change,
        )
        if unit.watch:
            self._background.spawn(self._renew_on_edit, entry, backend, sources)
        backend.predecessors = [each for each in entry.retiring if each.workspace == workspace]
        backend.service.on_quarantine = lambda state: entry.quarantines.add(label, state)
        if quarantine := entry.quarantines.find(label):
            backend.service.restore_quarantine(quarantine)
        elif entry.stopped:
            backend.service.signal(Signal.STOP)
        return backend

    def _transport(self, name: str, unit: Unit, workspace: Path | None) -> ServerTransport:
        if unit.url is None:
            return StdioTransport(name, unit, workspace, self._grounds)
        from mcpd.transports.remote.transport import RemoteTransport  # an HTTP client takes 5 MB

        return RemoteTransport(name, unit, workspace, self._survey_site, self._grounds.secrets)

    def _survey_site(self) -> SystemPaths:
        """Anew for each start, since a key store or a link may have appeared."""
        return read_system(self.paths, self.snapshot.settings, self.snapshot.units)

    async def stop_all(self) -> None:
        backends = [b for entry in self.entries.values() for b in entry.backends.values()]
        backends += self._retiring
        for entry in self.entries.values():
            entry.stopped = True
        for backend in backends:
            backend.service.signal(Signal.STOP)
        for backend in backends:
            await backend.service.settled()
