"""Reads an install's program and versions. A package may have written any file there.

No process of the install is running by then, so a file cannot change between a check and its use.
"""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec

from mcpd.base.symlinks import real
from mcpd.packages.launchers import Package, normal_name
from mcpd.packages.registries import InstallError

_MAX_SIZE = 32 << 20
_RECORD = re.compile(r"(?P<name>\w[\w.]*)-(?P<version>\w[\w.+!-]*)\.dist-info", re.ASCII)


class InstalledPackage(NamedTuple):
    version: str
    program: str
    versions: dict[str, str]
    interpreter: Path | None = None  # This is set if the package manager chose it.


class _LockEntry(msgspec.Struct, rename="camel"):
    version: str = ""
    resolved: str = ""
    bin: dict[str, str] = {}
    dependencies: dict[str, str] = {}
    has_install_script: bool = False
    optional: bool = False

    @property
    def is_commit(self) -> bool:
        return self.resolved.startswith("git")

    @property
    def exact_version(self) -> str:
        if self.is_commit:
            return f"{self.version}+{self.resolved.rpartition('#')[2][:12]}"
        return self.version


class _LockFile(msgspec.Struct):
    packages: dict[str, _LockEntry]


class NpmLock:
    """A parsed package-lock.json. The constructor raises InstallError."""

    def __init__(self, content: bytes) -> None:
        self.content = content
        try:
            self._locked = msgspec.json.decode(content, type=_LockFile).packages
            self.asked = self._locked.pop("").dependencies
        except (msgspec.DecodeError, LookupError, ValueError, RecursionError) as error:
            raise InstallError("npm left no usable lock file", "use npm 7 or later") from error
        scripted = [each for each in self._locked.values() if each.has_install_script]
        self.has_scripts = bool(scripted)
        self.has_optional_scripts = any(each.optional for each in scripted)
        self.has_git_sources = any(each.is_commit for each in self._locked.values())

    def contents(self, package: Package, folder: Path) -> InstalledPackage:
        """Find the program and the versions that npm installed. Raises InstallError."""
        name = package.name if package.name in self.asked else min(self.asked, default="")
        own = self._locked.get(f"node_modules/{name}", _LockEntry())
        # npx runs the package's only program, or else the one with the package's name.
        only = next(iter(own.bin)) if len(set(own.bin.values())) == 1 else None
        program = package.program or only or name.rpartition("/")[2]
        if not _has_program(folder / "node_modules/.bin", program):
            raise _no_program(package, program, list(own.bin), "npx -p PACKAGE PROGRAM")
        versions = {
            path.removeprefix("node_modules/").replace("/node_modules/", " > "): each.exact_version
            for path, each in self._locked.items()
            # The lock also lists optional packages that were not installed.
            if path.startswith("node_modules/") and _exists(folder / path)
        }
        return InstalledPackage(own.exact_version, f"node_modules/.bin/{program}", versions)


def of_uv(package: Package, folder: Path, pythons: Sequence[Path]) -> InstalledPackage:
    """Find the program, the versions and which of `pythons` uv used. Raises InstallError."""
    tools = (each for each in entries_of(folder / "tools") if _exists(each / "pyvenv.cfg"))
    venv = next(tools, folder)
    offered = [each.name for each in entries_of(folder / "bin")]
    wanted = package.program or (offered[0] if len(offered) == 1 else venv.name)
    spellings = (name for name in (wanted, normal_name(wanted)) if _has_program(venv / "bin", name))
    program = next(spellings, None)
    if program is None:
        raise _no_program(package, wanted, offered, "uvx --from PACKAGE PROGRAM")
    versions = _versions_in(venv)
    path = venv.relative_to(folder) / "bin" / program
    used = real(venv / "bin/python")  # A build could have pointed this link anywhere.
    python = used if used in pythons else None
    return InstalledPackage(versions.get(venv.name, ""), str(path), versions, python)


def _versions_in(venv: Path) -> dict[str, str]:
    versions = {}
    for library in entries_of(venv / "lib"):
        for record in entries_of(library / "site-packages"):
            found = _RECORD.fullmatch(record.name)
            if found:
                commit = re.search(rb'"commit_id": ?"(\w{12})', read(record / "direct_url.json"))
                suffix = f"+{commit[1].decode()}" if commit else ""
                versions[normal_name(found["name"])] = found["version"] + suffix
    return versions


def read(file: Path) -> bytes:
    """Read a regular file. A link, a pipe or a huge file counts as empty."""
    if _is_direct(file) and file.is_file() and file.stat().st_size <= _MAX_SIZE:
        return file.read_bytes()
    return b""


def _is_direct(path: Path) -> bool:
    """Return whether the path contains no link and no ".."."""
    steps = [*reversed(path.parents), path]
    return ".." not in path.parts and not any(map(os.path.islink, steps))


def _exists(path: Path) -> bool:
    return _is_direct(path.parent) and path.name != ".." and os.path.lexists(path)


def entries_of(folder: Path) -> list[Path]:
    """List a folder. One that is missing or behind a link counts as empty."""
    if not (_is_direct(folder) and folder.is_dir()):
        return []
    return sorted(each for each in folder.iterdir() if each.name.isprintable())


def _has_program(folder: Path, name: str) -> bool:
    return name not in ("", ".") and "/" not in name and _exists(folder / name)


def _no_program(package: Package, wanted: str, offered: list[str], form: str) -> InstallError:
    others = ", ".join(offered[:20]) or "none"
    return InstallError(
        f"{package.name} has no program {wanted} (it has {others})", f"write {form}"
    )
