"""The units that are declared, each with a backend for every workspace that it is used in."""

import contextlib
from dataclasses import dataclass, field
from pathlib import Path

import structlog

from mcpd.config.references import needs_workspace
from mcpd.confine.preflight import code_version
from mcpd.confine.site import Refused, Site
from mcpd.confine.survey import Declared, Survey, stamp, survey, survey_site
from mcpd.confine.workspace import HOW_TO_GIVE
from mcpd.places import Places
from mcpd.router.backend import Backend, OnChange
from mcpd.router.background import Background
from mcpd.router.catalogue import Catalogue
from mcpd.supervisor.homes import workspace_label
from mcpd.supervisor.journal import Journal
from mcpd.supervisor.machine import Signal
from mcpd.supervisor.process import Sandboxed
from mcpd_sandbox.cgroups import Cgroups

log = structlog.get_logger()


@dataclass
class Entry:
    name: str
    declared: Declared
    stopped: bool = False
    backends: dict[Path | None, Backend] = field(default_factory=dict)

    def obstacle(self, workspace: Path | None) -> str | None:
        """Why the unit has no backend for this workspace, and what the user can do."""
        unit = self.declared.unit
        if unit is None:
            problem = self.declared.problems[0]
            return f"{problem.file}:{problem.line}: {problem.cause}; fix: {problem.fix}."
        if not unit.enabled:
            return f"it is disabled in {self.declared.file}."
        if needs_workspace(unit) and workspace is None:
            return f"it needs a workspace; {HOW_TO_GIVE}."
        return None


class Registry:
    def __init__(
        self, places: Places, cgroups: Cgroups, background: Background, on_change: OnChange
    ) -> None:
        self.places = places
        self.cgroups = cgroups
        self.entries: dict[str, Entry] = {}
        self.survey: Survey
        self._stamp: object = None
        self._retiring: set[Backend] = set()
        self._background = background
        self._on_change = on_change

    def refresh(self) -> bool:
        """Read the files again if they may say something new. Returns whether they did."""
        now = stamp(self.places)
        # A program or a granted folder that was missing may have appeared.
        awaited = any(entry.declared.may_heal for entry in self.entries.values())
        if now == self._stamp and not awaited:
            return False
        before, self.survey = getattr(self, "survey", None), survey(self.places)
        self._stamp = now
        if before and (before.units, before.settings) == (self.survey.units, self.survey.settings):
            return False
        for problem in self.survey.settings_problems:
            log.error("invalid settings; using the defaults", problem=str(problem))
        old, self.entries = self.entries, {}
        for name, declared in self.survey.units.items():
            if name in old and old[name].declared == declared:
                self.entries[name] = old.pop(name)
            else:
                self._add(Entry(name, declared, stopped=name in old and old[name].stopped))
        for entry in old.values():
            for backend in entry.backends.values():
                self._retiring.add(backend)
                self._background.spawn(self._retire, backend)
        return True

    def _add(self, entry: Entry) -> None:
        self.entries[entry.name] = entry
        unit = entry.declared.unit
        for problem in entry.declared.problems:
            log.error("invalid unit", unit=entry.name, problem=str(problem))
        is_wanted = unit and unit.start == "always" and not entry.stopped
        if is_wanted and (backend := self.backend(entry, None)):
            backend.service.keep_warm()

    async def _retire(self, backend: Backend) -> None:
        await backend.retire()
        self._retiring.discard(backend)

    def backend(self, entry: Entry, workspace: Path | None) -> Backend | None:
        unit = entry.declared.unit
        if unit is None or entry.obstacle(workspace):
            return None
        workspace = workspace if needs_workspace(unit) else None
        if workspace not in entry.backends:
            name, version = entry.name, None
            with contextlib.suppress(Refused, OSError):  # the start will report it
                version = code_version(unit, self.survey.site, workspace)
            file = self.places.cache / "catalogues" / name / f"{workspace_label(workspace)}.json"
            entry.backends[workspace] = backend = Backend(
                name,
                unit,
                workspace,
                Catalogue(file, unit, version),
                Journal(self.places.log(name)),
                Sandboxed(name, unit, workspace, self.places, self._survey_site, self.cgroups),
                self._background,
                self._on_change,
            )
            if entry.stopped:
                backend.service.signal(Signal.STOP)
        return entry.backends[workspace]

    def _survey_site(self) -> Site:
        """Anew for each start, since a key store or a link may have appeared."""
        return survey_site(self.places, self.survey.settings, self.survey.units)

    async def stop_all(self) -> None:
        backends = [b for entry in self.entries.values() for b in entry.backends.values()]
        backends += self._retiring
        for entry in self.entries.values():
            entry.stopped = True
        for backend in backends:
            backend.service.signal(Signal.STOP)
        for backend in backends:
            await backend.service.settled()
