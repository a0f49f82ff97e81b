"""Keeps on disk what a unit offered when it last ran, so that listing needs no process."""

import contextlib
import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import TypeVar

import msgspec

from mcpd.base.json_store import JsonStore, StoreError
from mcpd.catalog.listing import PROMPTS, TOOLS, Listing
from mcpd.protocol.messages import encode
from mcpd.protocol.revisions import Era
from mcpd.supervisor.sharing import Handshake

T = TypeVar("T")

_FORMAT = 4
_MAX_VARIANTS = 8


class _CacheFile(msgspec.Struct):
    fingerprint: str  # It stands for the unit and the code that listed.
    speaks: dict[Era, bool]
    variants: dict[str, Listing]
    is_pinned: bool = True  # The unit had pins turned on when it last listed.
    # Items are read as raw bytes, so parsing misses most damage. One bad item would make clients
    # reject a whole merged list.
    checksum: str = ""

    def compute_checksum(self) -> str:
        return hashlib.sha256(encode([self.speaks, self.variants, self.is_pinned])).hexdigest()


def _empty() -> _CacheFile:
    return _CacheFile("", {}, {}, is_pinned=False)


def _store(file: Path) -> JsonStore[_CacheFile]:
    return JsonStore(file, _CacheFile, _empty, "delete it")


def _read(file: Path) -> _CacheFile:
    try:
        return _store(file).read()
    except StoreError:
        return _empty()


def _digest(*facts: object) -> str:
    return hashlib.sha256(msgspec.json.encode(facts, enc_hook=repr, order="sorted")).hexdigest()


def has_had_pins(folder: Path) -> bool:
    """Return whether a unit's cached catalogs, however old, prove that it has had pins."""
    return any(_read(file).is_pinned for file in folder.glob("*.json"))


def choose_variant(variants: Mapping[str, T], handshake: Handshake) -> T | None:
    """Return the variant for this handshake, or else the first, which had every capability."""
    if not variants:
        return None
    return variants.get(_digest(handshake)) or next(iter(variants.values()))


class CatalogCache:
    """A legacy server may list more to a client that can do more, so each handshake has a variant.

    It is only a cache. A file that is damaged, or was made from other facts, counts as absent.
    """

    def __init__(self, file: Path) -> None:
        self._file = file
        self._stored = _empty()

    def load(self, *facts: object) -> None:
        """Read the file. This blocks, and must have ended before the first `record`."""
        fingerprint = _digest(_FORMAT, facts)
        found = _read(self._file)
        if found.fingerprint == fingerprint and found.checksum == found.compute_checksum():
            self._stored = found
        else:
            self._stored = _CacheFile(fingerprint, {}, {})

    @property
    def variants(self) -> Mapping[str, Listing]:
        return self._stored.variants

    @property
    def speaks(self) -> dict[Era, bool]:
        return dict(self._stored.speaks)

    def record(
        self, handshake: Handshake, listing: Listing, speaks: dict[Era, bool], *, is_pinned: bool
    ) -> Listing:
        """Note what a new instance has listed. Return the one object that is kept for it."""
        key = _digest(handshake)
        variants = dict(self._stored.variants)
        known = variants.get(key)
        if len(variants) >= _MAX_VARIANTS or (known and _is_other_release(known, listing)):
            variants = {}
        variants[key] = next((each for each in variants.values() if each == listing), listing)
        updated = msgspec.structs.replace(
            self._stored, speaks=dict(speaks), variants=variants, is_pinned=is_pinned
        )
        if updated != self._stored:
            updated.checksum = updated.compute_checksum()
            self._stored = updated
            with contextlib.suppress(StoreError):
                _store(self._file).write(updated)
        return self._stored.variants[key]


def _is_other_release(old: Listing, new: Listing) -> bool:
    if old.server_info != new.server_info:
        return True
    return any(old.items(kind) != new.items(kind) for kind in (TOOLS, PROMPTS))
