"""Adds grants to a unit's file, and leaves the rest of its text as it is. Everything blocks."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

from mcpd.base.errors import McpdError
from mcpd.config.document import ConfigError
from mcpd.config.editing.config_file import ConfigFile
from mcpd.config.load import load_unit
from mcpd.config.references import literal
from mcpd.config.unit import Unit
from mcpd.confine import grants
from mcpd.confine.system import SystemPaths


def parse_unit(name: str, text: str) -> Unit:
    """Return the unit that a file with this text would declare. Raises McpdError."""
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, f"{name}.toml")
        file.write_bytes(text.encode())
        try:
            unit, _ = load_unit(file)
        except ConfigError as error:
            # The user never sees this file, so its name and line would not help.
            problem = error.problems[0]
            raise McpdError(problem.cause, problem.fix) from error
    return unit


def write_grants(
    unit_file: Path,
    system: SystemPaths,
    *,
    hosts: Sequence[str] = (),
    read: Sequence[str] = (),
    write: Sequence[str] = (),
) -> Unit:
    """Add all the grants or none, and return the edited unit. Raises McpdError."""
    file = ConfigFile(unit_file)
    _extend(file, "network", "allow", hosts)
    _extend(file, "files", "read", read)
    _extend(file, "files", "write", write)
    unit = parse_unit(unit_file.stem, file.text)
    grants.resolve(unit, system, None)  # This raises if a sandbox would refuse a grant.
    file.save()
    return unit


def turn_off_trifecta_guard(unit_file: Path) -> None:
    """Raises McpdError."""
    file = ConfigFile(unit_file)
    file.assign(("trifecta", "guard"), False)
    file.save()


def grant_of(path: Path, user: Path) -> str:
    """Return an absolute path as a unit would name it."""
    if path.is_relative_to(user):
        return literal(str("~" / path.relative_to(user)))
    return literal(str(path))


def _extend(file: ConfigFile, table: str, key: str, wanted: Sequence[str]) -> None:
    present = file.table((table,)).get(key, [])
    if not isinstance(present, list):
        raise McpdError(f"{file.path}: {key} in [{table}] is not a list", "run `mcpd check`")
    missing = [entry for entry in dict.fromkeys(wanted) if entry not in present]
    if missing:
        file.assign((table, key), present + missing)
