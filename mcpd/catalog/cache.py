"""What a unit offered when it last ran, kept on disk so that listing needs no process."""

import contextlib
import hashlib
from pathlib import Path

import msgspec

from mcpd.base import files
from mcpd.catalog.listing import PROMPTS, TOOLS, Listing
from mcpd.protocol.revisions import Era
from mcpd.supervisor.sharing import Handshake

_FORMAT = 2
_MAX_VARIANTS = 8


class _Stored(msgspec.Struct):
    fingerprint: str
    speaks: dict[Era, bool]
    variants: dict[str, Listing]
    is_pinned: bool = True  # the unit had pins turned on when it last listed


def digest(*facts: object) -> str:
    return hashlib.sha256(msgspec.json.encode(facts, enc_hook=repr, order="sorted")).hexdigest()


def _read(file: Path) -> _Stored | None:
    try:
        return msgspec.json.decode(file.read_bytes(), type=_Stored)
    except (OSError, msgspec.DecodeError):
        return None


def shows_first_sight(folder: Path) -> bool:
    """Whether a unit's catalogues, however stale, prove that it has had pins."""
    return any(stored and stored.is_pinned for stored in map(_read, folder.glob("*.json")))


class CatalogCache:
    """A legacy server may list more to a host that can do more, so there is a variant per terms.

    It is only a cache: a file that is damaged, or was made from other `facts`, counts as absent.
    """

    def __init__(self, file: Path) -> None:
        self._file = file
        self._stored = _Stored("", {}, {})

    def load(self, *facts: object) -> None:
        """Read the file. This blocks, and must have ended before the first `record`."""
        fingerprint = digest(_FORMAT, facts)
        found = _read(self._file)
        is_current = found and found.fingerprint == fingerprint
        self._stored = found if found and is_current else _Stored(fingerprint, {}, {})

    def __bool__(self) -> bool:
        return bool(self._stored.variants)

    @property
    def variants(self) -> list[Listing]:
        return list(self._stored.variants.values())

    @property
    def speaks(self) -> dict[Era, bool]:
        return dict(self._stored.speaks)

    def listing(self, terms: Handshake) -> Listing | None:
        """The variant for these terms, or else the first, which was made with every capability."""
        variants = self._stored.variants
        return variants.get(digest(terms)) or next(iter(variants.values()), None)

    def record(
        self, terms: Handshake, listing: Listing, speaks: dict[Era, bool], *, is_pinned: bool
    ) -> Listing:
        """Note what a fresh instance listed. Returns the one object that stands for that."""
        key, variants = digest(terms), dict(self._stored.variants)
        known = variants.get(key)
        if len(variants) >= _MAX_VARIANTS or (known and _is_other_release(known, listing)):
            variants = {}
        variants[key] = next((each for each in variants.values() if each == listing), listing)
        updated = _Stored(self._stored.fingerprint, dict(speaks), variants, is_pinned)
        if updated != self._stored:
            self._stored = updated
            self._save()
        return self._stored.variants[key]

    def _save(self) -> None:
        with contextlib.suppress(OSError):
            files.replace(self._file, msgspec.json.encode(self._stored))


def _is_other_release(old: Listing, new: Listing) -> bool:
    return old.greeting != new.greeting or any(
        old.items(kind) != new.items(kind) for kind in (TOOLS, PROMPTS)
    )
