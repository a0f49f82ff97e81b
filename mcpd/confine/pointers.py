"""Decides how far a file in an untrusted folder may steer what a sandbox is shown.

A *pointer* is a link, a #! line or the `home` of a pyvenv.cfg. mcpd mounts what a command's
pointers lead to, so a planted one could name any file of the user's. A pointer in an untrusted
folder may therefore lead only to:

1. the system's folders, or the unit's own grants, which the sandbox shows anyway;
2. the same runtime: its own venv or version, or its own project's Node packages;
3. an interpreter that is not in somebody else's venv or untrusted folder.
"""

import os
from collections.abc import Sequence
from pathlib import Path

from mcpd.base.symlinks import containing, follow
from mcpd.config.schema import Fault
from mcpd.confine import known
from mcpd.confine.programs import FIRST_WORD, is_interpreter
from mcpd.confine.system import ConfinementError
from mcpd.confine.writers import Writers


def check_links(path: Path, writers: Writers, granted: Sequence[Path]) -> None:
    """Raise ConfinementError if a link on the way to `path` leads too far.

    Raises OSError on a loop.
    """
    for link in follow(path).links:
        check(link, link, writers, granted)


def check(pointer: Path, target: Path, writers: Writers, granted: Sequence[Path]) -> None:
    """Raise ConfinementError unless the file or link `pointer` may lead to `target`."""
    untrusted = writers.folders(pointer.parent)
    if not untrusted:
        return
    resolved = follow(target)
    # A grant of the home folder does not show all that is in it.
    shown = [grant for grant in granted if not containing(writers.user, [grant])]
    allowed = [*known.SYSTEM, *known.ETC, *shown, *_runtime_of(pointer)]
    # A link in a bin folder brings that folder's runtime along, so each one counts as an end.
    ends = [link for link in resolved.links if link.parent.name == "bin"] + [resolved.real]
    for end in ends:
        is_allowed = (
            containing(end, allowed)
            or _is_plain_interpreter(end, untrusted, writers)
            or _is_workspace_package(pointer, end, untrusted)
        )
        if not is_allowed:
            cause = f"{pointer} is in {untrusted[0]}, where others can write, and points outside"
            fix = "if you made it so, name the real program or interpreter in the command"
            raise ConfinementError(Fault(FIRST_WORD, cause, fix))


def _runtime_of(pointer: Path) -> list[Path]:
    modules = [folder for folder in pointer.parents if folder.name == "node_modules"]
    if modules:
        return modules[-1:]
    if pointer.name == "pyvenv.cfg":
        return [pointer.parent / "bin"]
    if pointer.parent.name == "bin":
        return [pointer.parent.with_name(part) for part in known.RUNTIME_PARTS]
    return []


def _is_workspace_package(pointer: Path, path: Path, untrusted: list[Path]) -> bool:
    """npm and pnpm link from node_modules to the other packages of the same project."""
    if "node_modules" not in pointer.parts or not containing(path, untrusted):
        return False
    if path.is_dir():
        return (path / "package.json").is_file()
    return path.suffix in known.NODE_SCRIPTS or os.access(path, os.X_OK)


def _is_plain_interpreter(path: Path, untrusted: list[Path], writers: Writers) -> bool:
    if not is_interpreter(path) or path.is_dir():
        return False
    others = set(writers.folders(path.parent))
    if others:  # such as the venv beside a project's script
        return others <= set(untrusted)
    return not (path.parent.parent / "pyvenv.cfg").exists()
