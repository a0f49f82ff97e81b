"""A unit's pins: the file that keeps them, and listings as hosts may see them."""

from pathlib import Path
from typing import Literal

import msgspec
import structlog

from mcpd import files
from mcpd.policy import screening
from mcpd.policy.pins import Approved, Definition, Key, Kind
from mcpd.protocol.messages import Fields, encode
from mcpd.router.listing import PINNED, Items, Listing
from mcpd.supervisor.journal import Journal
from mcpd.text import one_line

_INSTRUCTIONS = Key("instructions", "")
_MAX_REMEMBERED = 1024

Audience = Literal["person", "program"]  # so that a script's review cannot replace the user's

log = structlog.get_logger()


class _Stored(msgspec.Struct):
    format: Literal[1]
    code: str = ""  # the version of the server at first sight, or at the last approval
    terms: list[str] = []  # the kinds of host that it has listed to
    approved: list[Definition] = []
    shown: dict[Audience, list[Definition]] = {}  # by the last review


class Pins:
    """A file that cannot be read approves nothing. Only where there is none is a unit new."""

    def __init__(self, file: Path, journal: Journal) -> None:
        self.problem: str | None = None
        self.is_new = False
        self._file = file
        self._journal = journal
        self.lately_held: dict[Key, Definition] = {}  # the instance may have gone since
        self._clues: list[tuple[Definition, screening.Clues]] | None = None
        self._is_saved = True
        stored = _Stored(1)
        try:
            stored = msgspec.json.decode(file.read_bytes(), type=_Stored)
        except FileNotFoundError:
            self.is_new = True
        except (OSError, msgspec.DecodeError) as error:
            self.problem = f"{file} is damaged or from a newer mcpd ({error}), so all is held"
        self.code, self.terms = stored.code, stored.terms
        self.approved, self.shown = Approved(stored.approved), stored.shown

    def definitions(self, listing: Listing, workspace: Path | None) -> list[Definition]:
        contents: dict[Key, object] = {
            Key(label, name): item
            for label, kind in PINNED.items()
            for name, item in listing.items(kind).items()
        }
        if listing.greeting.instructions:
            contents[_INSTRUCTIONS] = listing.greeting.instructions
        return [self.approved.define(key, content, workspace) for key, content in contents.items()]

    def screen(self, listing: Listing, workspace: Path | None) -> Listing:
        """The same object if all of it is approved. A unit's first listing is what gets pinned."""
        offered = self.definitions(listing, workspace)
        if self.is_new:
            self.trust(offered, "at first sight")
        held = [each for each in offered if each not in self.approved]
        if not held:
            return listing
        self._remember(held)
        pinned = {each.key: self.approved.body(each.key, workspace) for each in held}
        greeting = listing.greeting
        if _INSTRUCTIONS in pinned:
            text = (earlier := pinned[_INSTRUCTIONS]) and msgspec.json.decode(earlier)
            greeting = msgspec.structs.replace(greeting, instructions=text)
        lists = {
            kind.field: _as_pinned(listing.items(kind), label, pinned)
            for label, kind in PINNED.items()
        }
        return Listing(greeting, listing.lists | lists, {each.key: each for each in held})

    def _remember(self, held: list[Definition]) -> None:
        if len(self.lately_held) < _MAX_REMEMBERED:
            if news := [each.key for each in held if each.key not in self.lately_held]:
                self._record("held", news)
            self.lately_held |= {each.key: each for each in held}

    def _record(self, outcome: str, keys: list[Key]) -> None:
        names = one_line(", ".join(map(str, keys[:20])), 300)
        self._journal.write("mcpd", f"{outcome}: {names}")
        self._journal.record("pin", outcome, names)

    def trust(self, offered: list[Definition], when: str) -> None:
        self.approved.trust(offered)
        self.is_new, self._clues = False, None
        self._journal.record("pin", "pinned", f"{when}: {len(offered)} in all")
        self._try_to_save()

    def saw(self, terms: str, code: str) -> None:
        """That version of the server has listed to this kind of host."""
        if terms not in self.terms or not self._is_saved:
            self.terms = list(dict.fromkeys([*self.terms, terms]))[-_MAX_REMEMBERED:]
            self.code = self.code or code
            self._try_to_save()

    def unread(self) -> list[tuple[Definition, screening.Clues]]:
        """What was pinned without a review, and has something that could be a finding."""
        if self._clues is None:
            every = ((d, screening.clues(d.value)) for d in self.approved if not d.reviewed)
            self._clues = [(definition, clues) for definition, clues in every if any(clues)]
        return self._clues

    def show(self, audience: Audience, shown: list[Definition]) -> None:
        """Raises OSError."""
        if shown != self.shown.get(audience, []):
            self._save(self.approved, self.shown | {audience: shown})

    def approve(self, accepted: list[Definition], code: str | None) -> None:
        """Raises OSError, and then nothing is approved."""
        approved = Approved(self.approved)
        approved.add(msgspec.structs.replace(each, reviewed=True) for each in accepted)
        keys = dict.fromkeys(each.key for each in accepted)
        rest = {who: [d for d in shown if d.key not in keys] for who, shown in self.shown.items()}
        self.code = code or self.code
        self._save(approved, rest)
        self.lately_held = {key: d for key, d in self.lately_held.items() if key not in keys}
        self._clues = None
        self._record("approved", list(keys))

    def _try_to_save(self) -> None:
        try:
            self._save(self.approved, self.shown)
        except OSError as error:  # they hold in memory, and each start tries again
            self._is_saved = False
            log.error("pins are not saved", file=str(self._file), cause=str(error))

    def _save(self, approved: Approved, shown: dict[Audience, list[Definition]]) -> None:
        if self.problem and not (kept := self._file.with_suffix(".unreadable")).exists():
            kept.hardlink_to(self._file)
        files.replace(self._file, encode(_Stored(1, self.code, self.terms, [*approved], shown)))
        self.approved, self.shown, self._is_saved = approved, shown, True


def _as_pinned(items: Items, kind: Kind, pinned: dict[Key, bytes | None]) -> Items:
    shown = {}
    for name, item in items.items():
        if Key(kind, name) not in pinned:
            shown[name] = item
        elif earlier := pinned[Key(kind, name)]:
            shown[name] = msgspec.json.decode(earlier, type=Fields)
    return shown
