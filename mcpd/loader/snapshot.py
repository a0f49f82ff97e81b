"""Reads a whole configuration. The daemon and `mcpd check` both judge units by this."""

import contextlib
from dataclasses import dataclass, field, replace
from pathlib import Path

from mcpd.base.paths import Paths
from mcpd.config.document import ConfigError, Document, Problem
from mcpd.config.load import load_settings, load_unit, unit_files
from mcpd.config.references import expand
from mcpd.config.settings import Settings
from mcpd.config.unit import Unit
from mcpd.confine import preflight
from mcpd.confine.system import ConfinementError, SystemPaths
from mcpd.secrets.store import SIGN_IN, Kept, SecretError, SecretStore


@dataclass(frozen=True)
class LoadedUnit:
    """A unit file. If it has both a unit and problems, the unit is its last good version."""

    file: Path
    unit: Unit | None
    problems: tuple[Problem, ...] = ()
    document: Document | None = field(default=None, compare=False)
    secrets: dict[str, object] = field(default_factory=dict)  # a stamp for each that is there

    @property
    def may_heal(self) -> bool:
        """Whether it could become valid with no edit, because the fault is on the disk."""
        return bool(self.problems) and self.document is not None

    def refused(self, refusal: ConfinementError) -> "LoadedUnit":
        assert self.document
        return LoadedUnit(self.file, None, (self.document.problem(refusal.fault),), self.document)


@dataclass(frozen=True)
class Snapshot:
    settings: Settings
    settings_problems: tuple[Problem, ...]
    units: dict[str, LoadedUnit]
    system: SystemPaths = field(compare=False)


def load_snapshot(paths: Paths, last: Snapshot | None = None) -> Snapshot:
    """What is broken stays as it was in `last`. The default settings open no port or profile."""
    settings, problems = last.settings if last else Settings(), tuple[Problem, ...]()
    try:
        settings = load_settings(paths)
    except ConfigError as invalid:
        problems = invalid.problems
    units = {name: _declared(file) for name, file in unit_files(paths).items()}
    system = read_system(paths, settings, units)
    folded: dict[str, str] = {}
    for name, declared in units.items():
        if (twin := folded.setdefault(name.replace("-", "_"), name)) != name:
            cause = f'some hosts cannot tell "{name}" from the unit "{twin}"'
            units[name] = LoadedUnit(
                declared.file, None, (Problem(declared.file, 1, cause, "rename one"),)
            )
        elif declared.unit and declared.unit.enabled:
            try:
                preflight.check_quickly(declared.unit, system)
            except ConfinementError as refusal:
                units[name] = declared.refused(refusal)
    try:
        stored = SecretStore(paths).all()
    except SecretError as error:
        stored, problems = None, (*problems, Problem(paths.secrets, 1, error.cause, error.fix))
    for name, declared in units.items():
        earlier = last.units.get(name) if last else None
        if declared.unit is None and earlier and earlier.unit:
            units[name] = replace(earlier, problems=declared.problems)
        if stored is None:  # running servers keep what they have
            units[name] = replace(units[name], secrets=earlier.secrets if earlier else {})
        elif unit := units[name].unit:
            units[name] = replace(units[name], secrets=_stamps(unit, stored.get(name, {}), paths))
    return Snapshot(settings, problems, units, system)


def _stamps(unit: Unit, stored: dict[str, Kept], paths: Paths) -> dict[str, object]:
    stamps: dict[str, object] = {name: kept.changed for name, kept in stored.items()}
    stamps |= {name: _stamp(file) for name, file in _secret_files(unit, paths).items()}
    stamps[SIGN_IN] = SIGN_IN in stored  # a renewed token is no reason for a restart
    return {name: stamps[name] for name in (*unit.secrets, SIGN_IN) if stamps.get(name)}


def _secret_files(unit: Unit, paths: Paths) -> dict[str, Path]:
    """Those that are read once, at the start."""
    return {
        name: Path(expand(secret.file, paths.user, None))
        for name, secret in unit.secrets.items()
        if secret.file and not secret.lifetime
    }


def read_system(paths: Paths, settings: Settings, units: dict[str, LoadedUnit]) -> SystemPaths:
    return SystemPaths.read(paths, settings, {each.file: each.unit for each in units.values()})


def _declared(file: Path) -> LoadedUnit:
    try:
        unit, document = load_unit(file)
    except ConfigError as invalid:
        return LoadedUnit(file, None, invalid.problems)
    return LoadedUnit(file, unit, (), document)


def sources(paths: Paths, loaded: Snapshot | None) -> list[Path]:
    """The files that a survey rests on."""
    units = filter(None, (each.unit for each in loaded.units.values())) if loaded else ()
    secrets = [file for unit in units for file in _secret_files(unit, paths).values()]
    return [paths.settings, paths.secrets, *unit_files(paths).values(), *secrets]


def stamp(paths: Paths, loaded: Snapshot | None) -> object:
    """A value that changes when one of those is edited, added or removed."""
    return {file: _stamp(file) for file in sources(paths, loaded)}


def _stamp(file: Path) -> object:
    with contextlib.suppress(OSError):
        status = file.stat()
        return status.st_ino, status.st_size, status.st_ctime_ns
    return None
