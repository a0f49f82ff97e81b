"""Finds the unit that the user has named."""

from typing import TYPE_CHECKING

from mcpd.base.errors import McpdError
from mcpd.base.paths import Paths

# The configuration modules are slow to import, and most callers need them only after an error.
if TYPE_CHECKING:
    from mcpd.config.unit import Unit


def unknown_unit(paths: Paths, name: str) -> McpdError:
    from mcpd.config.load import unit_files

    known = ", ".join(unit_files(paths)) or "none"
    return McpdError(f'there is no unit "{name}" (known: {known})')


def unit_named(paths: Paths, name: str) -> "Unit":
    """Read a unit from its file. Raises McpdError if there is none, or if it is invalid."""
    from mcpd.config.load import load_unit, unit_files

    files = unit_files(paths)
    if name not in files:
        raise unknown_unit(paths, name)
    unit, _ = load_unit(files[name])
    return unit
