"""A temporary folder that has the same path inside a sandbox and outside it.

A server that drives a desktop program often tells it to write to a temporary file, and then reads
that file. The folder is in /tmp, because the path of a Unix socket in it must be short.
"""

import contextlib
import dataclasses
import os
import stat
import tempfile
from collections.abc import AsyncIterator
from pathlib import Path

from mcpd.base.symlinks import real
from mcpd.config.unit import Unit
from mcpd.confine.known import SHARED_TEMP_PREFIX
from mcpd.launcher.homes import remove_if_abandoned, removed_afterwards
from mcpd_sandbox.egress.rules import LOCALHOST
from mcpd_sandbox.mounts import Bind
from mcpd_sandbox.spec import Spec

_PARENT = Path("/tmp")


@contextlib.asynccontextmanager
async def open_shared_temp(unit: Unit) -> AsyncIterator[Path | None]:
    """Give the folder for one launch, or None if the unit reaches no program of this machine."""
    has_local_port = any(rule.host == LOCALHOST for rule in unit.reach())
    if not (has_local_port or unit.files.sockets or unit.files.display):
        yield None
        return
    folder = Path(tempfile.mkdtemp(prefix=f"{SHARED_TEMP_PREFIX}{os.getpid()}-", dir=real(_PARENT)))
    async with removed_afterwards(folder):
        yield folder


def with_shared_temp(spec: Spec, folder: Path | None) -> Spec:
    """A TMPDIR that the unit sets itself is kept."""
    if folder is None:
        return spec
    return dataclasses.replace(
        spec,
        mounts=[*spec.mounts, Bind(folder, folder, writable=True)],
        environment={"TMPDIR": str(folder), **spec.environment},
    )


def clear_shared_temps() -> None:
    """Remove the folders that a crash has left. Other users can make entries of the same name."""
    for folder in _PARENT.glob(f"{SHARED_TEMP_PREFIX}*"):
        with contextlib.suppress(OSError):
            status = folder.lstat()
            if stat.S_ISDIR(status.st_mode) and status.st_uid == os.getuid():
                remove_if_abandoned(folder, SHARED_TEMP_PREFIX)
