"""The code of other units, which a write grant must not change.

Whoever changes a server's code gets that server's secrets, hosts and files.
"""

import contextlib
import os
from collections.abc import Collection, Sequence
from pathlib import Path

from mcpd.config.edits import essence
from mcpd.config.references import expand, needs_workspace
from mcpd.config.unit import Unit
from mcpd.confine import programs
from mcpd.confine.paths import holder, real
from mcpd.confine.runtime import Runtime
from mcpd.confine.site import Refused, Site

# These run what they find in the working folder.
_PROJECT_RUNNERS = ("uv", "npm", "pnpm", "yarn", "poetry", "pdm", "go", "cargo", "make")


def of_others(unit: Unit, site: Site, writable: Collection[Path]) -> dict[Path, str]:
    """The real paths to keep read-only for `unit`, each with the name of the unit that runs it.

    `writable` are the paths of the unit's write grants. Naming another unit's script among them
    says that the unit is meant to edit that server.
    """
    found: dict[Path, str] = {}
    if not writable:
        return found
    own = essence(unit)
    for name, other in site.units.items():
        if not other.command or essence(other) == own:
            continue
        workspaces: list[Path | None] = [*writable] if needs_workspace(other) else [None]
        for workspace in workspaces:
            with contextlib.suppress(Refused, OSError):  # a unit that cannot start runs nothing
                found |= dict.fromkeys(_code(other, site, workspace, writable), name)
    return found


def _code(unit: Unit, site: Site, workspace: Path | None, named: Collection[Path]) -> set[Path]:
    command = [expand(word, site.places.user, workspace) for word in unit.command]
    grants = *unit.files.read, *unit.files.write
    granted = [real(expand(each, site.places.user, workspace)) for each in grants]
    runtime = Runtime(command, site, workspace, granted, resolves_shims=False)
    if runtime.script in named:
        return set()
    cwd = real(expand(unit.cwd, site.places.user, workspace)) if unit.cwd else None
    folder = _import_folder(command, runtime, cwd)
    # No grant can add a file to the home folder itself.
    is_shown = folder and holder(folder, granted) and not holder(site.user, [folder])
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
    has_other_grants = any(not holder(folder, [path]) for path in granted)
    return bool(unit.secrets or any(unit.hosts()) or has_other_grants)
