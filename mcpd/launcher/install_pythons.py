"""Finds the user's Pythons, so that an install chooses among the same ones as uvx.

The choice decides the versions: for an older Python, uv takes a package's older release.
"""

import contextlib
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from mcpd.base.symlinks import containing, real
from mcpd.confine import known, programs
from mcpd.confine.system import ConfinementError, SystemPaths

_PROGRAM = re.compile(r"python(3(\.\d+)?)?")
_PARTS = ("bin", "include", "lib", "lib64")


def of_user(system: SystemPaths) -> list[Path]:
    """Return real paths, in the order in which uv tries them. No Python is run for this."""
    found = []
    for program in _candidates(system):
        with contextlib.suppress(ConfinementError):  # A shim may stand for no Python.
            python = programs.behind_shim(program, system)
            if _is_usable(python, system):
                found.append(real(python))
    return list(dict.fromkeys(found))


def folders_of(pythons: Sequence[Path]) -> list[Path]:
    """Return the folders that a sandbox needs to run these, apart from the system's."""
    prefixes = dict.fromkeys(python.parent.parent for python in pythons)
    parts = (prefix / name for prefix in prefixes for name in _PARTS)
    outside = (part for part in parts if not containing(part, known.SYSTEM))
    return [part for part in outside if part.is_dir() and not part.is_symlink()]


def _candidates(system: SystemPaths) -> Iterator[Path]:
    data = Path(os.environ.get("XDG_DATA_HOME") or system.user / ".local/share")
    managed = Path(os.environ.get("UV_PYTHON_INSTALL_DIR") or data / "uv/python")
    yield from sorted(managed.glob("cpython-*/bin/python3"), key=_version, reverse=True)
    for folder in map(Path, system.search_path):
        names = [each for each in folder.glob("python*") if _PROGRAM.fullmatch(each.name)]
        if folder.name == "shims":  # Asking the manager is slow, so only its default counts.
            names = [each for each in names if each.name == "python3"]
        yield from sorted(names)


def _version(program: Path) -> list[int]:
    version = program.parent.parent.name.split("-")[1]
    return [int(number) for number in re.findall(r"\d+", version)]


def _is_usable(program: Path, system: SystemPaths) -> bool:
    """A Python needs a folder of its own, which no server or repository can have written."""
    python = real(program)
    prefix = python.parent.parent
    if not python.is_file() or prefix == system.user / ".local":
        return False
    if containing(system.user, [prefix]):
        return False
    if containing(python, [*system.sealed, *system.key_stores]):
        return False
    if any(map(system.writers.grants_and_projects_over, (program, python))):
        return False
    return any(prefix.glob("lib*/python3*/os.py"))
