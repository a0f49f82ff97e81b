"""A unit's pins: the definitions that are approved, and the file that keeps them.

1. A unit's first listing is trusted on first use. After that, only the user adds to its pins.
   What a server registers just after that start, before it gets any call, is part of that listing.
2. So a missing file must not make a unit new again. An empty marker file records the first use
   before any of the unit's text is shown. A full disk usually has room for an empty file, and the
   marker stays if the pins are lost.
3. A file that is damaged, or has gone, approves nothing. It affects no other unit.
4. A damaged file is kept under another name before it is replaced.
"""

import contextlib
import itertools
import math
import os
import time
from pathlib import Path
from typing import Literal, get_args

import msgspec
import structlog

from mcpd.base import files
from mcpd.base.errors import Code, McpdError
from mcpd.base.json_store import JsonStore, StoreError
from mcpd.base.paths import Paths
from mcpd.base.text import one_line
from mcpd.catalog import cache, definitions
from mcpd.catalog.listing import Listing
from mcpd.policy import screening
from mcpd.policy.pins import ApprovedDefinitions, Definition, DefinitionKey, DefinitionKind
from mcpd.supervisor.unit_log import UnitLog

_ALL_KINDS: frozenset[DefinitionKind] = frozenset(get_args(DefinitionKind))
_MAX_RECENTLY_HELD = 1024
_FIRST_SIGHT = 30  # It lasts this many seconds, so that it covers both starts of `mcpd add`.

# Each audience has its own last review, so that a script's review cannot replace the user's.
Audience = Literal["person", "program"]
Reviews = dict[Audience, list[Definition]]

log = structlog.get_logger()


class _PinsFile(msgspec.Struct):
    format: Literal[1]
    approved: list[Definition] = []
    shown: Reviews = {}
    # These kinds have had their first use. The default is for a file of version 0.1.0.
    used_kinds: frozenset[DefinitionKind] = msgspec.field(
        default=frozenset(["tool", "prompt", "instructions"]), name="sighted"
    )


class Pins:
    def __init__(self, paths: Paths, unit: str, unit_log: UnitLog) -> None:
        # The instance that offered one of these may have ended since.
        self.recently_held: dict[DefinitionKey, Definition] = {}
        self._unit = unit
        self._file = paths.pins(unit)
        self._marker = paths.first_sight(unit)
        self._store = JsonStore(self._file, _PinsFile, lambda: _PinsFile(1), "approve it again")
        self._unit_log = unit_log
        self._scans: list[tuple[Definition, screening.TextScan]] | None = None
        self._unmarked: list[Definition] = []  # These are trusted as soon as the marker exists.
        self._first_sight_ends = -math.inf
        self._save_error: str | None = None
        self._read_error: str | None = None
        stored = self._load(paths)
        self.approved = ApprovedDefinitions(stored.approved)
        self.shown = stored.shown
        self._used_kinds = stored.used_kinds
        self._is_unreadable = self._read_error is not None

    def _load(self, paths: Paths) -> _PinsFile:
        nothing_approved = _PinsFile(1, used_kinds=_ALL_KINDS)
        try:
            stored = self._read()
        except StoreError as error:
            self._read_error = error.cause
            return nothing_approved
        is_marked = os.path.exists(self._marker)
        if os.path.exists(self._file):
            if is_marked:
                stored.used_kinds = _ALL_KINDS
            return stored
        if is_marked or cache.has_had_pins(paths.catalogues(self._unit)):
            loss = "was deleted or never saved, though the unit has been used"
            self._read_error = f"{self._file} {loss}"
            return nothing_approved
        return _PinsFile(1, used_kinds=frozenset())

    def _read(self) -> _PinsFile:
        stored = self._store.read()
        try:
            # A body is read as raw bytes, so damage in it would otherwise show only later.
            for definition in itertools.chain(stored.approved, *stored.shown.values()):
                definitions.check_stored(definition)
        except (ValueError, RecursionError) as error:
            raise StoreError(f"{self._file} is damaged: {error}", code=Code.DAMAGED) from error
        return stored

    @property
    def is_new(self) -> bool:
        return not self._used_kinds

    @property
    def is_first_sight(self) -> bool:
        return time.monotonic() < self._first_sight_ends

    @property
    def is_unsaved(self) -> bool:
        return self._save_error is not None

    @property
    def _how_to_save(self) -> str:
        return f"free some space for {self._file.parent}, or make it writable"

    @property
    def problem(self) -> McpdError | None:
        """What is wrong with the stored pins, if anything is."""
        if self._save_error:
            effect = "are held" if self._unmarked else "will be held if the daemon stops"
            cause = f"its pins cannot be saved ({self._save_error}), so its definitions {effect}"
            return McpdError(cause, self._how_to_save)
        if self._read_error:
            restore = "restore that file and run `mcpd shutdown`"
            fix = f"{restore}, or run `mcpd approve {self._unit}` after a review"
            return McpdError(f"{self._read_error}, so all is held", fix, Code.DAMAGED)
        return None

    def screen(self, listing: Listing, workspace: Path | None) -> Listing:
        """Return the listing as clients may see it, and pin it if it is the unit's first.

        The result is the same object if all of it is approved.
        """
        offered = definitions.offered_in(listing, self.approved, workspace)
        if self._used_kinds != _ALL_KINDS:
            self._trust_on_first_use(list(offered.values()))
        held = {key: each for key, each in offered.items() if each not in self.approved}
        if not held:
            return listing
        self._note_held(list(held.values()))
        return definitions.without(listing, held, self.approved, workspace)

    def _trust_on_first_use(self, offered: list[Definition]) -> None:
        if self.is_new:
            self._first_sight_ends = time.monotonic() + _FIRST_SIGHT
        first = [each for each in offered if each.kind not in self._used_kinds]
        self._used_kinds = _ALL_KINDS
        self._unmarked = [each for each in first if not screening.needs_review(each.value)]
        self._unit_log.record("pin", "pinned", f"at first sight: {len(self._unmarked)} in all")
        self.save()

    def trust_late(self, early: Listing, listing: Listing, workspace: Path | None) -> None:
        """Pin what a server has added to its early listing, if this is still the first sight."""
        if not self.is_first_sight:
            return
        known = definitions.offered_in(early, self.approved, workspace)
        offered = definitions.offered_in(listing, self.approved, workspace)
        added = [each for key, each in offered.items() if key not in known]
        new = [each for each in added if not self.approved.latest(each.key)]
        trusted = [each for each in new if not screening.needs_review(each.value)]
        if trusted:
            self._unmarked += trusted
            self._record("pinned", [each.key for each in trusted])
            self.save()

    def save(self) -> None:
        """Try to record the first use on disk. Until the marker exists, all text stays held."""
        try:
            files.private_folder(self._marker.parent)
            self._marker.touch(mode=0o600)
            self.approved.add(self._unmarked)
            self._unmarked = []
            self._scans = None
            self._write(self.approved, self.shown)
        except (OSError, StoreError) as error:
            cause = _cause_of(error)
            if not self._save_error:
                log.error("pins are not saved", file=str(self._file), cause=cause)
            self._save_error = cause
        else:
            self._save_error = None

    def _note_held(self, held: list[Definition]) -> None:
        if len(self.recently_held) >= _MAX_RECENTLY_HELD:
            return
        new_keys = [each.key for each in held if each.key not in self.recently_held]
        if new_keys:
            self._record("held", new_keys)
        self.recently_held |= {each.key: each for each in held}

    def _record(self, outcome: str, keys: list[DefinitionKey]) -> None:
        names = one_line(", ".join(map(str, keys[:20])), 300)
        self._unit_log.write("mcpd", f"{outcome}: {names}")
        self._unit_log.record("pin", outcome, names)

    def unreviewed(self) -> list[tuple[Definition, screening.TextScan]]:
        """Return what was pinned without a review, and has something that could be a finding."""
        if self._scans is None:
            trusted = [each for each in self.approved if not each.reviewed]
            scans = [(each, screening.scan(each.value)) for each in trusted]
            self._scans = [(definition, scan) for definition, scan in scans if any(scan)]
        return self._scans

    def show(self, audience: Audience, shown: list[Definition]) -> None:
        """Remember what a review has shown. Raises McpdError if that cannot be saved."""
        if shown != self.shown.get(audience, []):
            self._write_for_user(self.approved, self.shown | {audience: shown})

    def approve(self, accepted: list[Definition]) -> None:
        """Raises McpdError if the pins cannot be saved, and then nothing is approved."""
        approved = ApprovedDefinitions(self.approved)
        approved.add(msgspec.structs.replace(each, reviewed=True) for each in accepted)
        keys = dict.fromkeys(each.key for each in accepted)
        still_shown = {
            audience: [each for each in shown if each.key not in keys]
            for audience, shown in self.shown.items()
        }
        self._write_for_user(approved, still_shown)
        for key in keys:
            self.recently_held.pop(key, None)
        self._scans = None
        self._read_error = None
        self._record("approved", list(keys))

    def _write_for_user(self, approved: ApprovedDefinitions, shown: Reviews) -> None:
        try:
            self._write(approved, shown)
        except (OSError, StoreError) as error:
            cause = f"the pins of {self._unit} cannot be saved ({_cause_of(error)})"
            raise McpdError(f"{cause}, so nothing is approved", self._how_to_save) from error

    def _write(self, approved: ApprovedDefinitions, shown: Reviews) -> None:
        if self._is_unreadable:
            with contextlib.suppress(FileExistsError, FileNotFoundError):
                self._file.with_suffix(".unreadable").hardlink_to(self._file)
        self._store.write(_PinsFile(1, list(approved), shown, self._used_kinds))
        self.approved = approved
        self.shown = shown
        self._is_unreadable = False


def _cause_of(error: OSError | StoreError) -> str:
    return error.cause if isinstance(error, StoreError) else str(error)
