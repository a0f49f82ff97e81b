"""The code of other units, which a write grant must not change.

Whoever changes a server's code gets that server's secrets, hosts and files.
"""

import contextlib
import os
import re
from collections.abc import Callable, Collection, Iterator
from pathlib import Path

from mcpd.base.symlinks import containing, real
from mcpd.config.edits import without_live_keys
from mcpd.config.references import expand, needs_workspace
from mcpd.config.unit import Unit
from mcpd.confine import programs
from mcpd.confine.runtime import Runtime, beginning_of
from mcpd.confine.system import ConfinementError, SystemPaths

_IMPORT_VARIABLES = ("PYTHONPATH", "NODE_PATH", "RUBYLIB", "PERL5LIB")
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
    own = without_live_keys(unit)
    for name, other in system.units.items():
        if not other.command or without_live_keys(other) == own:
            continue
        workspaces: list[Path | None] = [*writable] if needs_workspace(other) else [None]
        for workspace in workspaces:
            with contextlib.suppress(
                ConfinementError, OSError
            ):  # a unit that cannot start runs nothing
                found |= dict.fromkeys(_code(other, system, workspace, writable), name)
    return found


def _code(
    unit: Unit, system: SystemPaths, workspace: Path | None, named: Collection[Path]
) -> set[Path]:
    def expanded(template: str) -> str:
        return expand(template, system.paths.user, workspace)

    command = list(map(expanded, unit.command))
    grants = *unit.files.read, *unit.files.write
    granted = [real(expanded(each)) for each in grants]
    runtime = Runtime(command, system, workspace, granted, resolves_shims=False)
    if runtime.script in named:
        return set()
    code = runtime.code | runtime.consulted
    for folder in map(real, _import_folders(unit, runtime, granted, expanded)):
        # No grant can add a file to the home folder itself.
        is_shown = containing(folder, granted) and not containing(system.user, [folder])
        if is_shown and _has_rights_beyond(unit, granted, folder):
            code.add(folder)
    return code


def _import_folders(
    unit: Unit, runtime: Runtime, granted: list[Path], expanded: Callable[[str], str]
) -> Iterator[str | Path]:
    """Where a new file would be loaded, such as a json.py beside a Python script."""
    yield from runtime.import_folders
    for name in _IMPORT_VARIABLES:
        yield from filter(os.path.isabs, expanded(str(unit.env.get(name, ""))).split(":"))
    for venv in runtime.venvs:
        yield from _editable_sources(venv)
    program = os.path.basename(unit.command[0])
    is_runner = program in _PROJECT_RUNNERS and not runtime.is_package
    if unit.cwd and not runtime.script and (is_runner or programs.is_interpreter(program)):
        if unit.starts_in_project:  # any of its folders may be a client's project
            yield from filter(Path.is_dir, granted)
        else:
            yield expanded(unit.cwd)


def _editable_sources(venv: Path) -> Iterator[str]:
    """The folders of the packages that were installed with `pip install -e` or `uv sync`."""
    for file in venv.glob("lib/python3*/site-packages/*.pth"):
        yield from filter(os.path.isabs, _text_of(file).splitlines())
    for file in venv.glob("lib/python3*/site-packages/__editable__*_finder.py"):
        mapping = re.search(r"^MAPPING.*", _text_of(file), re.MULTILINE)
        yield from re.findall(r"'(/[^']+)'", mapping[0] if mapping else "")


def _text_of(file: Path) -> str:
    return os.fsdecode(beginning_of(file)).replace("\0", "")


def _has_rights_beyond(unit: Unit, granted: list[Path], folder: Path) -> bool:
    """Whether the unit has anything that a writer of `folder` lacks."""
    has_other_grants = any(not containing(folder, [path]) for path in granted)
    return bool(unit.secrets or any(unit.hosts()) or has_other_grants)
