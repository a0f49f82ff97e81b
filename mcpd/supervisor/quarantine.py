"""A unit's quarantines, kept on disk so that they outlast the daemon."""

import contextlib
from pathlib import Path
from typing import Literal

import msgspec
import structlog

from mcpd.base import files
from mcpd.protocol.messages import Json
from mcpd.supervisor.machine import Quarantined

EVERYWHERE = "*"

log = structlog.get_logger()


class _Stored(msgspec.Struct):
    format: Literal[1]
    unit: Json | None
    workspaces: dict[str, Quarantined]


class Quarantines:
    """They end when the unit's keys differ from those that it had then. A broken unit has none."""

    def __init__(self, file: Path, keys: Json | None) -> None:
        self._file = file
        self._stored = _Stored(1, keys, {})
        try:
            found = msgspec.json.decode(file.read_bytes(), type=_Stored)
        except FileNotFoundError:
            return
        except (OSError, msgspec.DecodeError) as error:
            reason = f"it was quarantined before, and the record in {file} is damaged ({error})"
            self._stored.workspaces[EVERYWHERE] = Quarantined(reason)
            return
        if keys is None or found.unit in (keys, None):
            self._stored = found
        else:
            self.clear()

    def find(self, workspace: str) -> Quarantined | None:
        return self._stored.workspaces.get(EVERYWHERE) or self._stored.workspaces.get(workspace)

    def all(self) -> list[Quarantined]:
        return list(self._stored.workspaces.values())

    def add(self, workspace: str, state: Quarantined) -> None:
        self._stored.workspaces[workspace] = state
        try:
            files.replace(self._file, msgspec.json.encode(self._stored))
        except OSError as error:
            log.error(
                "a quarantine cannot be written whole", file=str(self._file), cause=str(error)
            )
            with contextlib.suppress(OSError):  # an empty file needs no space, and counts as one
                self._file.touch(0o600)

    def clear(self) -> None:
        self._stored.workspaces.clear()
        self._file.unlink(missing_ok=True)
