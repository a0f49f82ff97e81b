"""Tells when a server's code has changed. The disk is read in threads."""

import contextlib
import os
from pathlib import Path
from typing import NamedTuple

import trio

from mcpd.config.references import expand
from mcpd.config.unit import Unit
from mcpd.confine import known
from mcpd.confine.preflight import code_version
from mcpd.confine.system import ConfinementError, SystemPaths

_POLL_INTERVAL = 0.5
# Data and logs are left out, because the server itself may write them.
_SOURCE_ENDINGS = (
    *(".py", ".js", ".mjs", ".cjs", ".jsx", ".ts", ".mts", ".cts", ".tsx", ".rb", ".php", ".sh"),
    *("package.json", "package-lock.json", "pyproject.toml", "uv.lock"),
)


class CodeVersion(NamedTuple):
    program: list[object] | None  # None if the program cannot be read
    sources: dict[str, int]  # when each source file under the unit's `watch` last changed


async def read_version(unit: Unit, system: SystemPaths, workspace: Path | None) -> CodeVersion:
    def read() -> CodeVersion:
        program = None
        with contextlib.suppress(ConfinementError, OSError):  # The start will report it.
            program = code_version(unit, system, workspace)
        return CodeVersion(program, _source_stamps(unit, system.paths.user, workspace))

    return await trio.to_thread.run_sync(read, abandon_on_cancel=True)


async def sources_changed(
    unit: Unit, user: Path, workspace: Path | None, version: CodeVersion
) -> bool:
    """Wait for one polling interval, and then compare the watched sources with `version`."""
    await trio.sleep(_POLL_INTERVAL)
    stamps = await trio.to_thread.run_sync(
        _source_stamps, unit, user, workspace, abandon_on_cancel=True
    )
    return stamps != version.sources


def _source_stamps(unit: Unit, user: Path, workspace: Path | None) -> dict[str, int]:
    stamps = {}
    for template in unit.watch:
        for file in _source_files(expand(template, user, workspace)):
            with contextlib.suppress(OSError):
                stamps[ascii(file)] = os.stat(file).st_ctime_ns
    return stamps


def _source_files(root: str) -> list[str]:
    if os.path.isfile(root):
        return [root]
    files: list[str] = []
    for folder, subfolders, names in os.walk(root):
        subfolders[:] = filter(_may_hold_source, subfolders)
        files += (f"{folder}/{name}" for name in names if name.endswith(_SOURCE_ENDINGS))
    return files


def _may_hold_source(folder_name: str) -> bool:
    return not folder_name.startswith(".") and folder_name not in known.DEPENDENCY_FOLDERS
