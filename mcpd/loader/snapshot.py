"""Reads the whole configuration. The daemon and the commands both judge units by it.

Loading has three steps: `read_files` parses, `check_unit` looks at what one unit names on the
disk, and `complete` joins the result with the last snapshot. All three block. A command runs them
through `load_snapshot`, and the daemon runs them in threads (see `reloader.py`).
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from mcpd.base.files import stamp
from mcpd.base.paths import Paths
from mcpd.config.document import ConfigError, Document, Problem
from mcpd.config.load import load_settings, load_unit, unit_files
from mcpd.config.references import expand
from mcpd.config.schema import Fault
from mcpd.config.settings import Settings
from mcpd.config.unit import Unit
from mcpd.confine import preflight
from mcpd.confine.system import ConfinementError, SystemPaths
from mcpd.secrets.store import SIGN_IN, SecretError, SecretStore, StoredSecret


@dataclass(frozen=True)
class LoadedUnit:
    """A unit file. If it has both a unit and problems, the unit is its last good version."""

    file: Path
    unit: Unit | None
    problems: tuple[Problem, ...] = ()
    document: Document | None = field(default=None, compare=False)
    secrets: Mapping[str, object] = field(default_factory=dict)  # a stamp for each that exists

    def refused(self, fault: Fault) -> "LoadedUnit":
        assert self.document
        return LoadedUnit(self.file, None, (self.document.problem(fault),), self.document)


@dataclass(frozen=True)
class Snapshot:
    """Two snapshots are equal if they have the same settings and units."""

    settings: Settings
    settings_problems: tuple[Problem, ...]
    units: Mapping[str, LoadedUnit]
    system: SystemPaths = field(compare=False)
    # Each has a unit, a name and a value. They are redacted even before their own unit starts.
    secret_values: tuple[tuple[str, str, str], ...] = field(default=(), compare=False, repr=False)

    def read_system_again(self) -> SystemPaths:
        """Each start needs this, since a key store or a link may have appeared. It blocks."""
        return read_system(self.system.paths, self.settings, self.units)


def load_snapshot(paths: Paths) -> Snapshot:
    parsed = read_files(paths, None)
    checked = {name: check_unit(loaded, parsed.system) for name, loaded in parsed.units.items()}
    return complete(replace(parsed, units=checked), None)


def read_files(paths: Paths, last: Snapshot | None) -> Snapshot:
    """Parse the settings and the units. Broken settings stay as they were in `last`."""
    settings = last.settings if last else Settings()  # The defaults open no port or profile.
    problems: tuple[Problem, ...] = ()
    try:
        settings = load_settings(paths)
    except ConfigError as error:
        problems = error.problems
    units = {name: _parse_unit(file) for name, file in unit_files(paths).items()}
    system = read_system(paths, settings, units)
    return Snapshot(settings, problems, _refuse_similar_names(units), system)


def read_system(paths: Paths, settings: Settings, units: Mapping[str, LoadedUnit]) -> SystemPaths:
    return SystemPaths.read(paths, settings, {each.file: each.unit for each in units.values()})


def _parse_unit(file: Path) -> LoadedUnit:
    try:
        unit, document = load_unit(file)
    except ConfigError as error:
        return LoadedUnit(file, None, error.problems)
    except Exception as error:
        return LoadedUnit(file, None, (_unforeseen(file, error),))
    return LoadedUnit(file, unit, (), document)


def _refuse_similar_names(units: Mapping[str, LoadedUnit]) -> dict[str, LoadedUnit]:
    result = dict(units)
    first_with_spelling: dict[str, str] = {}
    for name, loaded in units.items():
        first = first_with_spelling.setdefault(name.replace("-", "_"), name)
        if first != name:
            cause = f'some clients cannot tell "{name}" from the unit "{first}"'
            problem = Problem(loaded.file, 1, cause, "rename one")
            result[name] = LoadedUnit(loaded.file, None, (problem,))
    return result


def check_unit(loaded: LoadedUnit, system: SystemPaths) -> LoadedUnit:
    """Return the unit as it is, or with the problem that its program or its grants have."""
    if loaded.unit is None or not loaded.unit.enabled:
        return loaded
    try:
        preflight.check_quickly(loaded.unit, system)
    except ConfinementError as refusal:
        return loaded.refused(refusal.fault)
    except Exception as error:
        return LoadedUnit(loaded.file, None, (_unforeseen(loaded.file, error),), loaded.document)
    return loaded


def _unforeseen(file: Path, error: Exception) -> Problem:
    """Whatever goes wrong with one unit is a problem of that unit alone."""
    if isinstance(error, OSError):
        cause = f"cannot read {error.filename}: {error.strerror}"
        return Problem(file, 1, cause, "make it readable, or name another path")
    return Problem(file, 1, f"mcpd hit a bug on this unit: {error!r}", "report it, with this file")


def complete(checked: Snapshot, last: Snapshot | None) -> Snapshot:
    """Keep the last good version of each broken unit, and add what is known about secrets."""
    paths = checked.system.paths
    problems = checked.settings_problems
    store = SecretStore(paths)
    try:
        stored, values = store.all(), tuple(store.values_in_file())
    except SecretError as error:
        stored, values = None, ()
        problems += (Problem(paths.secrets, 1, error.cause, error.fix),)

    earlier_units = last.units if last else {}
    units = {}
    for name, loaded in checked.units.items():
        earlier = earlier_units.get(name)
        kept = loaded
        if loaded.unit is None and earlier and earlier.unit:
            kept = replace(earlier, problems=loaded.problems)
        if stored is None and earlier:  # Running servers keep the secrets that they have.
            kept = replace(kept, secrets=earlier.secrets)
        elif stored is not None and kept.unit:
            kept = replace(kept, secrets=_secret_stamps(kept.unit, stored.get(name, {}), paths))
        units[name] = kept
    return Snapshot(checked.settings, problems, units, checked.system, values)


def _secret_stamps(
    unit: Unit, stored: Mapping[str, StoredSecret], paths: Paths
) -> dict[str, object]:
    stamps: dict[str, object] = {name: kept.changed for name, kept in stored.items()}
    stamps |= {name: stamp(file) for name, file in _secret_files(unit, paths).items()}
    stamps[SIGN_IN] = SIGN_IN in stored  # A renewed token is no reason for a restart.
    return {name: stamps[name] for name in (*unit.secrets, SIGN_IN) if stamps.get(name)}


def _secret_files(unit: Unit, paths: Paths) -> dict[str, Path]:
    """Return the files of those secrets that are read only once, at the start."""
    return {
        name: Path(expand(secret.file, paths.user, None))
        for name, secret in unit.secrets.items()
        if secret.file and not secret.lifetime
    }


def editable_files(paths: Paths, snapshot: Snapshot | None) -> list[Path]:
    """Return the files that a snapshot is made from and that the user edits by hand."""
    files = [paths.settings, *unit_files(paths).values()]
    for loaded in snapshot.units.values() if snapshot else ():
        if loaded.unit:
            files += _secret_files(loaded.unit, paths).values()
    return files
