"""The code of other units, which a write grant must not change.

Whoever changes a server's code gets that server's secrets, hosts and files.
"""

import contextlib
import os
from collections.abc import Collection, Sequence
from pathlib import Path

from mcpd.base.symlinks import containing, real
from mcpd.config.edits import essence
from mcpd.config.references import expand, needs_workspace
from mcpd.config.unit import Unit
from mcpd.confine import programs
from mcpd.confine.runtime import Runtime
from mcpd.confine.system import Refused, SystemPaths

# These run what they find in the working folder.
_PROJECT_RUNNERS = ("uv", "npm", "pnpm", "yarn", "poetry", "pdm", "go", "cargo", "make")


def of_others(unit: Unit, system: SystemPaths, writable: Collection[Path]) -> dict[Path, str]:
    """The real paths to keep read-only for `unit`, each with the name of the unit that runs it.

    `writable` are the paths of the unit's write grants. Naming another unit's script among them
    says that the unit is meant to edit that server.
    """
    found: dict[Path, str] = {}
    if not writable:
        return found
    own = essence(unit)
    for name, other in system.units.items():
        if not other.command or essence(other) == own:
            continue
        workspaces: list[Path | None] = [*writable] if needs_workspace(other) else [None]
        for workspace in workspaces:
            with contextlib.suppress(Refused, OSError):  # a unit that cannot start runs nothing
                found |= dict.fromkeys(_code(other, system, workspace, writable), name)
    return found


def _code(
    unit: Unit, system: SystemPaths, workspace: Path | None, named: Collection[Path]
) -> set[Path]:
    command = [expand(word, system.paths.user, workspace) for word in unit.command]
    grants = *unit.files.read, *unit.files.write
    granted = [real(expand(each, system.paths.user, workspace)) for each in grants]
    runtime = Runtime(command, system, workspace, granted, resolves_shims=False)
    if runtime.script in named:
        return set()
    cwd = real(expand(unit.cwd, system.paths.user, workspace)) if unit.cwd else None
    folder = _import_folder(command, runtime, cwd)
    # No grant can add a file to the home folder itself.
    is_shown = folder and containing(folder, granted) and not containing(system.user, [folder])
    if folder and is_shown and _holds_more(unit, granted, folder):
        return runtime.code | {folder}
    return runtime.code


def _import_folder(command: Sequence[str], runtime: Runtime, cwd: Path | None) -> Path | None:
    """Where a new file would be loaded, such as a json.py beside a Python script."""
    if runtime.script:
        return runtime.script.parent
    runs_from_cwd = programs.is_interpreter(command[0]) or (
        os.path.basename(command[0]) in _PROJECT_RUNNERS and not runtime.is_package
    )
    return cwd if runs_from_cwd else None


def _holds_more(unit: Unit, granted: list[Path], folder: Path) -> bool:
    """Whether the unit has anything that a writer of `folder` lacks."""
    has_other_grants = any(not containing(folder, [path]) for path in granted)
    return bool(unit.secrets or any(unit.hosts()) or has_other_grants)
