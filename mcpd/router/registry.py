"""The units that are declared, each with a backend for every workspace that it is used in."""

from collections.abc import Callable
from pathlib import Path

import structlog
import trio

from mcpd.audit.writer import AuditLog
from mcpd.catalog.cache import CatalogCache
from mcpd.catalog.pins import Pins
from mcpd.config.edits import Effect, effect, essence
from mcpd.config.references import needs_workspace
from mcpd.config.unit import Unit
from mcpd.confine.plan import is_outdated
from mcpd.confine.system import SystemPaths
from mcpd.launcher.homes import workspace_label
from mcpd.launcher.launch import LaunchContext
from mcpd.loader.code_versions import read_version, sources_changed
from mcpd.loader.snapshot import LoadedUnit, Snapshot
from mcpd.router.backend import Backend, OnChange
from mcpd.router.background import Background
from mcpd.router.entry import Entry
from mcpd.supervisor.machine import Signal
from mcpd.supervisor.quarantine import EVERYWHERE, Quarantines
from mcpd.supervisor.unit_log import UnitLog
from mcpd.transports.interface import ServerTransport
from mcpd.transports.stdio import StdioTransport
from mcpd_sandbox.cgroups import Cgroups

log = structlog.get_logger()


class Registry:
    def __init__(
        self,
        snapshot: Snapshot,
        cgroups: Cgroups,
        background: Background,
        on_change: OnChange,
        on_replaced: Callable[[], None],
    ) -> None:
        self.snapshot = snapshot
        self.paths = snapshot.system.paths
        self.cgroups = cgroups
        self.entries: dict[str, Entry] = {}
        self.own_ports: set[int] = set()  # no sandbox reaches these
        self._grounds = LaunchContext(self._survey_site, cgroups, lambda: self.own_ports)
        self._retiring: set[Backend] = set()
        self._sandbox_checks: set[trio.Event] = set()
        self._background = background
        self._on_change = on_change
        self._on_replaced = on_replaced
        self._learn_secrets()
        self._take_in()

    def apply(self, snapshot: Snapshot) -> bool:
        """Make the entries match the snapshot. Returns whether its settings or units are new."""
        if snapshot is self.snapshot:
            return False
        before, self.snapshot = self.snapshot, snapshot
        self._learn_secrets()
        if before == snapshot:
            return False
        self._take_in()
        self._on_replaced()
        return True

    async def sandboxes_checked(self) -> None:
        """Wait until each sandbox that the snapshot has made unsafe is told to stop."""
        for checked in list(self._sandbox_checks):
            await checked.wait()

    async def settled(self) -> None:
        """Wait until every running sandbox has been brought in line with the snapshot."""
        await self.sandboxes_checked()
        for entry in list(self.entries.values()):
            for backend in [*entry.backends.values(), *entry.retiring]:
                await backend.transport.settled()

    def _learn_secrets(self) -> None:
        for unit, name, value in self.snapshot.secret_values:
            self._grounds.secrets.learn(unit, name, value)

    def _take_in(self) -> None:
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
            self._check_sandboxes(entry)

    def _new_entry(self, name: str, declared: LoadedUnit) -> Entry:
        audit_log = AuditLog(self.paths.unit_audit(name), name, self._background.spawn)
        unit_log = UnitLog(self.paths.log(name), audit_log)
        pins = Pins(self.paths, name, unit_log)
        return Entry(name, declared, unit_log, self._quarantines(name, declared), pins)

    def _check_sandboxes(self, entry: Entry) -> None:
        """Stop the unit if its sandbox reaches a secret's file or code that another now names."""
        running = [
            (run.instance.plan, backend.unit)
            for backend in [*entry.backends.values(), *entry.retiring]
            for run in backend.service.runs
            if run.instance.plan
        ]
        system, checked = self.snapshot.system, trio.Event()

        def any_is_outdated() -> bool:
            return any(is_outdated(plan, unit, system) for plan, unit in running)

        async def check() -> None:
            must_stop = True  # also if the check itself fails
            try:
                must_stop = await trio.to_thread.run_sync(any_is_outdated, abandon_on_cancel=True)
            finally:
                if must_stop:
                    self._retire(entry, Effect.STOP)
                    self._on_replaced()
                self._sandbox_checks.discard(checked)
                checked.set()

        if running:
            self._sandbox_checks.add(checked)
            self._background.spawn(check)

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

    async def _follow_code(self, entry: Entry, backend: Backend) -> None:
        """Load the catalogue of this version of the code, and renew the unit if that is edited."""
        unit, workspace = backend.unit, backend.workspace
        try:
            version = await read_version(unit, self.snapshot.system, workspace)
            await trio.to_thread.run_sync(backend.catalogue.load, essence(unit), *version)
        finally:
            backend.on_cache_loaded()
        while unit.watch and backend in entry.backends.values():
            has_changed = await sources_changed(unit, self.paths.user, workspace, version)
            if has_changed and backend in entry.backends.values():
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
        name, label = entry.name, workspace_label(workspace)
        file = self.paths.catalogues(name) / f"{label}.json"
        backend = Backend(
            entry,
            unit,
            workspace,
            CatalogCache(file),
            self._transport(name, unit, workspace),
            self._background,
            self._on_change,
        )
        self._background.spawn(self._follow_code, entry, backend)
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
        return self.snapshot.read_system_again()

    async def stop_all(self) -> None:
        backends = [b for entry in self.entries.values() for b in entry.backends.values()]
        backends += self._retiring
        for entry in self.entries.values():
            entry.stopped = True
        for backend in backends:
            backend.service.signal(Signal.STOP)
        for backend in backends:
            await backend.service.settled()
