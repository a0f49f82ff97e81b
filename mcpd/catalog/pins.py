"""A unit's pins: the file that keeps them, and listings as clients may see them.

A unit has one first sight, and only the user adds to its pins after that. So a missing file cannot
be what makes a unit new. An empty file marks the first sight as spent before any of its text is
shown: a full disk has room for that as a rule, and it stays if the pins are lost.
"""

import contextlib
import os
from pathlib import Path
from typing import Literal, get_args

import msgspec
import structlog

from mcpd.base import files
from mcpd.base.errors import Code, McpdError
from mcpd.base.paths import Paths
from mcpd.base.text import one_line
from mcpd.catalog import cache, definitions
from mcpd.catalog.listing import Listing
from mcpd.policy import screening
from mcpd.policy.pins import Approved, Definition, Key, Kind
from mcpd.protocol.messages import encode
from mcpd.supervisor.unit_log import UnitLog

_KINDS: frozenset[Kind] = frozenset(get_args(Kind))
_MAX_REMEMBERED = 1024

Audience = Literal["person", "program"]  # so that a script's review cannot replace the user's

log = structlog.get_logger()


class _Stored(msgspec.Struct):
    format: Literal[1]
    approved: list[Definition] = []
    shown: dict[Audience, list[Definition]] = {}  # by the last review
    # The kinds that have had their first sight. The default is for a file of 0.1.0.
    sighted: frozenset[Kind] = frozenset(["tool", "prompt", "instructions"])


class Pins:
    """A file that cannot be read, or that has gone, approves nothing."""

    def __init__(self, paths: Paths, unit: str, unit_log: UnitLog) -> None:
        self.lately_held: dict[Key, Definition] = {}  # the instance may have gone since
        self._unit = unit
        self._file = paths.pins(unit)
        self._mark = paths.first_sight(unit)
        self._journal = unit_log
        self._clues: list[tuple[Definition, screening.Clues]] | None = None
        self._unmarked: list[Definition] = []  # of the first sight, until the disk has a record
        self._save_error: OSError | None = None
        self._loss: str | None = None  # what became of the file
        self._is_unreadable = False
        stored = _Stored(1, sighted=_KINDS)
        is_marked = os.path.exists(self._mark)
        try:
            stored = msgspec.json.decode(self._file.read_bytes(), type=_Stored)
        except FileNotFoundError:
            if is_marked or cache.shows_first_sight(paths.catalogues(unit)):
                self._loss = "was deleted or never saved, though the unit has been used"
            else:
                stored.sighted = frozenset()
        except (OSError, msgspec.DecodeError) as error:
            self._loss = f"is damaged or from a newer mcpd ({error})"
            self._is_unreadable = True
        self._sighted = _KINDS if is_marked else stored.sighted
        self.approved, self.shown = Approved(stored.approved), stored.shown

    @property
    def is_new(self) -> bool:
        return not self._sighted

    @property
    def is_unsaved(self) -> bool:
        return self._save_error is not None

    @property
    def how_to_save(self) -> str:
        return f"free some space for {self._file.parent}, or make it writable"

    @property
    def problem(self) -> McpdError | None:
        """What is wrong with the stored pins, if anything is."""
        if self._save_error:
            effect = "are held" if self._unmarked else "will be held if the daemon stops"
            cause = f"its pins cannot be saved ({self._save_error}), so its definitions {effect}"
            return McpdError(cause, self.how_to_save)
        if self._loss:
            fix = f"restore that file and run `mcpd shutdown`, or run `mcpd approve {self._unit}`"
            return McpdError(
                f"{self._file} {self._loss}, so all is held", f"{fix} after a review", Code.DAMAGED
            )
        return None

    def screen(self, listing: Listing, workspace: Path | None) -> Listing:
        """The same object if all of it is approved. A unit's first listing is what gets pinned."""
        offered = definitions.offered_in(listing, self.approved, workspace)
        if self._sighted != _KINDS:
            self._pin_at_first_sight([d for d in offered.values() if d.kind not in self._sighted])
        held = {key: each for key, each in offered.items() if each not in self.approved}
        if not held:
            return listing
        self._remember(list(held.values()))
        return definitions.without(listing, held, self.approved, workspace)

    def _pin_at_first_sight(self, offered: list[Definition]) -> None:
        self._sighted = _KINDS
        self._unmarked = [each for each in offered if not screening.needs_review(each.value)]
        self._journal.record("pin", "pinned", f"at first sight: {len(self._unmarked)} in all")
        self.save()

    def save(self) -> None:
        """Try to put the first sight on disk. Until it is marked there, its text stays held."""
        try:
            files.private_folder(self._mark.parent)
            self._mark.touch(mode=0o600)
            self.approved.add(self._unmarked)
            self._unmarked, self._clues = [], None
            self._write(self.approved, self.shown)
        except OSError as error:
            if not self._save_error:
                log.error("pins are not saved", file=str(self._file), cause=str(error))
            self._save_error = error
        else:
            self._save_error = None

    def _remember(self, held: list[Definition]) -> None:
        if len(self.lately_held) < _MAX_REMEMBERED:
            if news := [each.key for each in held if each.key not in self.lately_held]:
                self._record("held", news)
            self.lately_held |= {each.key: each for each in held}

    def _record(self, outcome: str, keys: list[Key]) -> None:
        names = one_line(", ".join(map(str, keys[:20])), 300)
        self._journal.write("mcpd", f"{outcome}: {names}")
        self._journal.record("pin", outcome, names)

    def unread(self) -> list[tuple[Definition, screening.Clues]]:
        """What was pinned without a review, and has something that could be a finding."""
        if self._clues is None:
            every = ((d, screening.clues(d.value)) for d in self.approved if not d.reviewed)
            self._clues = [(definition, clues) for definition, clues in every if any(clues)]
        return self._clues

    def show(self, audience: Audience, shown: list[Definition]) -> None:
        """Raises OSError."""
        if shown != self.shown.get(audience, []):
            self._write(self.approved, self.shown | {audience: shown})

    def approve(self, accepted: list[Definition]) -> None:
        """Raises OSError, and then nothing is approved."""
        approved = Approved(self.approved)
        approved.add(msgspec.structs.replace(each, reviewed=True) for each in accepted)
        keys = dict.fromkeys(each.key for each in accepted)
        rest = {who: [d for d in shown if d.key not in keys] for who, shown in self.shown.items()}
        self._write(approved, rest)
        self.lately_held = {key: d for key, d in self.lately_held.items() if key not in keys}
        self._clues = self._loss = None
        self._record("approved", list(keys))

    def _write(self, approved: Approved, shown: dict[Audience, list[Definition]]) -> None:
        if self._is_unreadable:
            with contextlib.suppress(FileExistsError, FileNotFoundError):
                self._file.with_suffix(".unreadable").hardlink_to(self._file)
        files.replace(self._file, encode(_Stored(1, [*approved], shown, self._sighted)))
        self.approved, self.shown = approved, shown
        self._is_unreadable = False
