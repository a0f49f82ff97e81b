"""Reads a whole configuration. The daemon and `mcpd check` both judge units by this."""

import contextlib
from dataclasses import dataclass, field
from pathlib import Path

from mcpd.config.document import Document, Invalid, Problem
from mcpd.config.load import load_settings, load_unit, unit_files
from mcpd.config.settings import Settings
from mcpd.config.unit import Unit
from mcpd.confine import preflight
from mcpd.confine.site import Refused, Site
from mcpd.places import Places


@dataclass(frozen=True)
class Declared:
    """A unit file. It has either a unit or problems."""

    file: Path
    unit: Unit | None
    problems: tuple[Problem, ...] = ()
    document: Document | None = field(default=None, compare=False)

    @property
    def may_heal(self) -> bool:
        """Whether it could become valid with no edit, because the fault is on the disk."""
        return self.unit is None and self.document is not None

    def refused(self, refusal: Refused) -> "Declared":
        assert self.document
        return Declared(self.file, None, (self.document.problem(refusal.fault),), self.document)


@dataclass(frozen=True)
class Survey:
    settings: Settings
    settings_problems: tuple[Problem, ...]
    units: dict[str, Declared]
    site: Site


def survey(places: Places) -> Survey:
    """Bad settings give way to the defaults, which open no port and define no profile."""
    settings, problems = Settings(), tuple[Problem, ...]()
    try:
        settings = load_settings(places)
    except Invalid as invalid:
        problems = invalid.problems
    units = {name: _declared(file) for name, file in unit_files(places).items()}
    site = survey_site(places, settings, units)
    folded: dict[str, str] = {}
    for name, declared in units.items():
        if (twin := folded.setdefault(name.replace("-", "_"), name)) != name:
            cause = f'some hosts cannot tell "{name}" from the unit "{twin}"'
            units[name] = Declared(
                declared.file, None, (Problem(declared.file, 1, cause, "rename one"),)
            )
        elif declared.unit and declared.unit.enabled:
            try:
                preflight.check_quickly(declared.unit, site)
            except Refused as refusal:
                units[name] = declared.refused(refusal)
    return Survey(settings, problems, units, site)


def survey_site(places: Places, settings: Settings, units: dict[str, Declared]) -> Site:
    return Site.survey(places, settings, {each.file: each.unit for each in units.values()})


def _declared(file: Path) -> Declared:
    try:
        unit, document = load_unit(file)
    except Invalid as invalid:
        return Declared(file, None, invalid.problems)
    return Declared(file, unit, (), document)


def stamp(places: Places) -> object:
    """A value that changes when a unit or the settings are edited, added or removed."""
    stamps: dict[Path, object] = {}
    for file in (places.settings, *unit_files(places).values()):
        stamps[file] = None
        with contextlib.suppress(OSError):
            status = file.stat()
            stamps[file] = status.st_ino, status.st_size, status.st_ctime_ns
    return stamps
