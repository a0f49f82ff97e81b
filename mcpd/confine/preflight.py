"""What can be said about a unit's confinement without starting it or knowing a workspace."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path

from mcpd.config.references import expand, references
from mcpd.config.schema import Fault
from mcpd.config.unit import Unit
from mcpd.confine import code, grants, known
from mcpd.confine.paths import holder, real
from mcpd.confine.plan import plan
from mcpd.confine.programs import locate, script_of
from mcpd.confine.runtime import Runtime, interpreter_for, invocation_of, lock_of
from mcpd.confine.site import Site

_ANY_HOME = Path("/")


def _command(unit: Unit, site: Site, workspace: Path | None) -> list[str]:
    """The command up to its first word that needs a workspace which is not known."""
    words = []
    for word in unit.command:
        if references(word) and not workspace:
            break
        words.append(expand(word, site.places.user, workspace))
    return words


def code_version(unit: Unit, site: Site, workspace: Path | None) -> list[object]:
    """Values that change when the program, script or package is replaced. Raises Refused."""
    command = _command(unit, site, workspace)
    if invocation := invocation_of(unit.command):
        if lock := lock_of(invocation.package, site):
            # A first install is no change: the catalogue that it is made for stays good.
            return [lock.current.folder] if lock.previous else []
        interpreter_for(command, invocation.package, site)
        return []
    files = filter(None, (locate(command[0], site), script_of(command))) if command else ()
    return [file.stat().st_ctime_ns for file in files]


def check_quickly(unit: Unit, site: Site) -> None:
    """Raise Refused if the program is missing or a grant is out of bounds."""
    code_version(unit, site, None)
    grants.resolve(unit, site, None)


def check_fully(unit: Unit, site: Site) -> None:
    """Raise Refused if any part of the unit that needs no workspace would stop a start."""
    if unit.url or any(references(template) for _, template in unit.templates()):
        _code(unit, site)
    else:
        plan(unit, site, None, _ANY_HOME)


def _code(unit: Unit, site: Site) -> set[Path]:
    command = _command(unit, site, None)
    granted = [grant.path for grant in grants.resolve(unit, site, None)]
    return Runtime(command, site, None, granted).code if command else set()


def warnings(units: Mapping[str, Unit], site: Site) -> Iterator[tuple[str, Fault]]:
    """Things that work as written but are unlikely to be meant. The units must pass the checks."""
    for name, unit in units.items():
        granted = grants.resolve(unit, site, None)
        writable = {grant.path: grant for grant in granted if grant.writable}
        for path, other in code.of_others(unit, site, writable).items():
            for grant in (writable[each] for each in writable if holder(each, [path])):
                cause = f'{grant.path} stays read-only, since the unit "{other}" runs code from it'
                yield name, Fault(grant.key, cause, "move that server to a folder of its own")
        visible = [*known.SYSTEM, *known.RESERVED, *_code(unit, site), *(g.path for g in granted)]
        for index, word in enumerate(_command(unit, site, None)):
            exists = os.path.isabs(word) and os.path.exists(word)
            if index and exists and not holder(real(word), visible):
                cause = f"the command names {word}, which the server cannot see"
                fix = f'add "{unit.command[index]}" to read or write in [files]'
                yield name, Fault(("command", index), cause, fix)
