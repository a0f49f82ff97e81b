"""Reads an install's program and versions. A package may have written any file there."""

import os
import re
from pathlib import Path
from typing import NamedTuple

import msgspec

from mcpd.packages.launchers import Package, normal_name
from mcpd.packages.registries import InstallError


class Contents(NamedTuple):
    version: str
    program: str
    versions: dict[str, str]
    has_scripts: bool = False


class _Locked(msgspec.Struct, rename="camel"):
    version: str = ""
    resolved: str = ""
    bin: dict[str, str] = {}
    dependencies: dict[str, str] = {}
    has_install_script: bool = False

    @property
    def exact_version(self) -> str:
        is_commit = self.resolved.startswith("git")
        return (
            f"{self.version}+{self.resolved.rpartition('#')[2][:12]}" if is_commit else self.version
        )


class _NpmLock(msgspec.Struct):
    packages: dict[str, _Locked]


def of_npm(package: Package, folder: Path) -> Contents:
    """Raises InstallError."""
    try:
        locked = msgspec.json.decode(_read(folder / "package-lock.json"), type=_NpmLock).packages
        asked = locked.pop("").dependencies
        name = package.name if package.name in asked else min(asked)
        own = locked[f"node_modules/{name}"]
    except (msgspec.DecodeError, LookupError, ValueError) as error:
        raise InstallError("npm left no usable lock file; fix: use npm 7 or later") from error
    # As npx chooses: the only program, or the one that is called like the package.
    only = next(iter(own.bin)) if len(set(own.bin.values())) == 1 else None
    program = package.program or only or name.rpartition("/")[2]
    if not os.path.lexists(folder / "node_modules/.bin" / program):
        raise _no_program(package, program, list(own.bin), "npx -p PACKAGE PROGRAM")
    versions = {
        path.removeprefix("node_modules/").replace("/node_modules/", " > "): each.exact_version
        for path, each in locked.items()
        if os.path.lexists(folder / path)  # the lock also lists other platforms' packages
    }
    has_scripts = any(each.has_install_script for each in locked.values())
    return Contents(own.exact_version, f"node_modules/.bin/{program}", versions, has_scripts)


def of_uv(package: Package, folder: Path) -> Contents:
    """Raises InstallError."""
    venv = next((each.parent for each in folder.glob("tools/*/pyvenv.cfg")), folder)
    offered = sorted(each.name for each in folder.glob("bin/*"))
    wanted = package.program or (offered[0] if len(offered) == 1 else venv.name)
    spellings = (
        name for name in (wanted, normal_name(wanted)) if os.path.lexists(venv / "bin" / name)
    )
    if (program := next(spellings, None)) is None:
        raise _no_program(package, wanted, offered, "uvx --from PACKAGE PROGRAM")
    versions = {}
    for record in venv.glob("lib/*/site-packages/*.dist-info"):
        name, _, version = record.stem.partition("-")
        commit = re.search(rb'"commit_id": ?"(\w{12})', _read(record / "direct_url.json"))
        versions[normal_name(name)] = f"{version}+{commit[1].decode()}" if commit else version
    path = venv.relative_to(folder) / "bin" / program
    return Contents(versions.get(venv.name, ""), str(path), versions)


def _read(file: Path) -> bytes:
    """Nothing for a link, which could lead anywhere, or for a pipe."""
    return file.read_bytes() if file.is_file() and file.resolve() == file else b""


def _no_program(package: Package, wanted: str, offered: list[str], form: str) -> InstallError:
    others = ", ".join(offered) or "none"
    return InstallError(
        f"{package.name} has no program {wanted} (it has {others}); fix: write {form}"
    )
