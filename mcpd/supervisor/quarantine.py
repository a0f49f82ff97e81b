"""Keeps a unit's quarantines on disk, so that they outlast the daemon."""

import contextlib
from pathlib import Path
from typing import Literal

import msgspec
import structlog

from mcpd.base.json_store import JsonStore, StoreError
from mcpd.protocol.messages import Json
from mcpd.supervisor.machine import Quarantined

EVERYWHERE = "*"

log = structlog.get_logger()


class _QuarantineFile(msgspec.Struct):
    format: Literal[1]
    unit: Json | None  # These were the unit's keys when it was quarantined.
    workspaces: dict[str, Quarantined]


class Quarantines:
    """The quarantines of one unit, by workspace. An edit of the unit ends them.

    `keys` are the unit's keys, or None if its file is invalid. Neither an invalid unit nor a
    damaged record ends a quarantine.
    """

    def __init__(self, file: Path, keys: Json | None) -> None:
        def empty() -> _QuarantineFile:
            return _QuarantineFile(1, keys, {})

        self._store = JsonStore(file, _QuarantineFile, empty, if_damaged="release the unit")
        self._stored = empty()
        try:
            found = self._store.read()
        except StoreError as error:
            reason = f"it was quarantined before, and {error.cause}"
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
            self._store.write(self._stored)
        except StoreError as error:
            log.error("a quarantine cannot be stored", cause=error.cause)
            # An empty file needs no disk space. It is read as damaged, which keeps the quarantine.
            with contextlib.suppress(OSError):
                self._store.file.touch(0o600)

    def clear(self) -> None:
        self._stored.workspaces.clear()
        self._store.file.unlink(missing_ok=True)
