"""Keeps the daemon's snapshot in step with the disk, without blocking the event loop.

1. One task, `run`, does all loading, in threads. So snapshots are applied in the order of reading.
2. `refresh` waits for a pass that begins after the call. A client that connects after a file was
   saved therefore sees the edit. Callers that arrive together share one pass.
3. A pass loads everything only if a file has changed. Otherwise it checks just the units that
   were refused, since a missing program or folder may have appeared.
4. A unit that fails its check has a problem of its own. A unit whose check is slow counts as
   valid, and nobody waits for that check twice. This is safe because a start checks all again.
5. Loading runs no other program.
"""

import math
from collections.abc import Awaitable, Callable
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

import structlog
import trio

from mcpd.base.files import stamp
from mcpd.base.paths import Paths
from mcpd.confine.system import SystemPaths
from mcpd.loader.snapshot import (
    LoadedUnit,
    Snapshot,
    check_unit,
    complete,
    editable_files,
    read_files,
)

CHECK_TIMEOUT = 1  # A unit's files may be on a mount that does not answer.
_PASS_TIMEOUT = 10  # After this, callers go on with the last snapshot.

log = structlog.get_logger()

T = TypeVar("T")


class Reloader:
    """`snapshot` exists once `load` has returned."""

    snapshot: Snapshot

    def __init__(self, paths: Paths) -> None:
        self._paths = paths
        self._stamps: dict[Path, object] = {}
        self._refused: dict[str, tuple[LoadedUnit, LoadedUnit]] = {}  # as parsed, and as checked
        self._being_checked: set[str] = set()
        self._is_forced = False
        self._pass_wanted = trio.Event()
        self._next_pass_done = trio.Event()
        self._pass_deadline = math.inf

    async def load(self, last: Snapshot | None = None) -> Snapshot:
        # The stamps come first, so that an edit during the load causes another load.
        stamps = await _in_thread(lambda: self._read_stamps(last))
        parsed = await _in_thread(lambda: read_files(self._paths, last))
        checked, refused = {}, {}
        for name, loaded in parsed.units.items():
            checked[name] = await self._check(name, loaded, parsed.system)
            if checked[name] is not loaded:
                refused[name] = loaded, checked[name]
        self.snapshot = await _in_thread(lambda: complete(replace(parsed, units=checked), last))
        self._stamps, self._refused = stamps, refused
        return self.snapshot

    def request(self, *, forced: bool = False) -> None:
        """Ask for a pass. A forced one loads everything, even if no file has changed."""
        self._is_forced |= forced
        self._pass_wanted.set()

    async def refresh(self, *, forced: bool = False) -> None:
        """Return once every edit that was saved before this call has been applied."""
        self.request(forced=forced)
        with trio.move_on_at(min(self._pass_deadline, trio.current_time() + _PASS_TIMEOUT)):
            await self._next_pass_done.wait()

    async def run(self, apply: Callable[[Snapshot], Awaitable[None]]) -> None:
        """Serve `refresh` for ever. After each pass, `apply` gets the snapshot, new or not."""
        while True:
            await self._pass_wanted.wait()
            done, is_forced = self._next_pass_done, self._is_forced
            self._pass_wanted = trio.Event()
            self._next_pass_done = trio.Event()
            self._is_forced = False
            self._pass_deadline = trio.current_time() + _PASS_TIMEOUT
            try:
                if is_forced or await self._has_changed():
                    await self.load(self.snapshot)
                await apply(self.snapshot)
            except Exception:
                log.exception("bug while loading the units")
            self._pass_deadline = math.inf
            done.set()

    async def _has_changed(self) -> bool:
        if await _in_thread(lambda: self._read_stamps(self.snapshot)) != self._stamps:
            return True
        for name, (parsed, refused) in self._refused.items():
            if await self._check(name, parsed, self.snapshot.system) != refused:
                return True
        return False

    def _read_stamps(self, snapshot: Snapshot | None) -> dict[Path, object]:
        stores = [self._paths.secrets, self._paths.write_grants]
        return {file: stamp(file) for file in stores + editable_files(self._paths, snapshot)}

    async def _check(self, name: str, loaded: LoadedUnit, system: SystemPaths) -> LoadedUnit:
        def check() -> LoadedUnit:
            self._being_checked.add(name)
            try:
                return check_unit(loaded, system)
            finally:
                self._being_checked.discard(name)

        if name not in self._being_checked:
            with trio.move_on_after(CHECK_TIMEOUT):
                return await _in_thread(check)
            log.warning("a unit's files are slow to read", unit=name)
        return loaded


async def _in_thread(work: Callable[[], T]) -> T:
    """The thread has a limiter of its own, so it never queues behind units that are starting."""
    limiter = trio.CapacityLimiter(1)
    return await trio.to_thread.run_sync(work, abandon_on_cancel=True, limiter=limiter)
