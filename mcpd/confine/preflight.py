"""What can be said about a unit's confinement without starting it or knowing a workspace."""

import contextlib
import os
from collections.abc import Iterator, Mapping
from pathlib import Path

from mcpd.base.symlinks import containing, real
from mcpd.config.references import expand, references
from mcpd.config.schema import Fault
from mcpd.config.unit import Unit
from mcpd.confine import code, grants, known
from mcpd.confine.plan import plan
from mcpd.confine.programs import locate, script_of
from mcpd.confine.runtime import Runtime, interpreter_for, invocation_of, lock_of
from mcpd.confine.system import SystemPaths

_ANY_HOME = Path("/")


def _command(unit: Unit, system: SystemPaths, workspace: Path | None) -> list[str]:
    """The command up to its first word that needs a workspace which is not known."""
    words = []
    for word in unit.command:
        if references(word) and not workspace:
            break
        words.append(expand(word, system.paths.user, workspace))
    return words


def code_version(unit: Unit, system: SystemPaths, workspace: Path | None) -> list[object]:
    """Values that change when the program, script or package is replaced.

    This runs no version manager, because one can be slow. Raises ConfinementError or OSError.
    """
    command = _command(unit, system, workspace)
    invocation = invocation_of(unit.command)
    if invocation:
        lock = lock_of(invocation.package, system)
        if lock:
            # A first install is no change: the catalogue that it is made for stays good.
            return [lock.current.folder] if lock.previous else []
        if command and os.path.isabs(command[0]):
            # The launcher need not exist. If it is unreadable, so is the runtime that it names.
            with contextlib.suppress(FileNotFoundError):
                os.stat(command[0])
        interpreter_for(command, invocation.package, system, resolves_shims=False)
        return []
    files = filter(None, (locate(command[0], system), script_of(command))) if command else ()
    return [file.stat().st_ctime_ns for file in files]


def check_quickly(unit: Unit, system: SystemPaths) -> None:
    """Raise ConfinementError if the program is missing or a grant is out of bounds."""
    code_version(unit, system, None)
    grants.resolve(unit, system, None)


def check_fully(unit: Unit, system: SystemPaths) -> None:
    """Raise ConfinementError if any part of the unit that needs no workspace would stop a start."""
    if unit.url or any(references(template) for _, template in unit.templates()):
        _code(unit, system)
    else:
        plan(unit, system, None, _ANY_HOME)


def _code(unit: Unit, system: SystemPaths) -> set[Path]:
    command = _command(unit, system, None)
    granted = [grant.path for grant in grants.resolve(unit, system, None)]
    return Runtime(command, system, None, granted).code if command else set()


def warnings(units: Mapping[str, Unit], system: SystemPaths) -> Iterator[tuple[str, Fault]]:
    """Things that work as written but are unlikely to be meant. The units must pass the checks."""
    for name, unit in units.items():
        granted = grants.resolve(unit, system, None)
        writable = {grant.path: grant for grant in granted if grant.writable}
        for path, other in code.of_others(unit, system, writable).items():
            for grant in (writable[each] for each in writable if containing(each, [path])):
                cause = f'{grant.path} stays read-only, since the unit "{other}" runs code from it'
                yield name, Fault(grant.key, cause, "move that server to a folder of its own")
        visible = [*known.SYSTEM, *known.RESERVED, *_code(unit, system), *(g.path for g in granted)]
        for index, word in enumerate(_command(unit, system, None)):
            exists = os.path.isabs(word) and os.path.exists(word)
            if index and exists and not containing(real(word), visible):
                cause = f"the command names {word}, which the server cannot see"
                fix = f'add "{unit.command[index]}" to read or write in [files]'
                yield name, Fault(("command", index), cause, fix)
