"""The import record says what imports have done, so that it can be undone. It holds no secret.

The structs here are a stored format. Format 1, of release 0.1.0, held the entries with their
secrets, and a copy of each file. `locked` converts it.
"""

import contextlib
import hashlib
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from mcpd.base import files
from mcpd.base.json_store import JsonStore
from mcpd.base.paths import Paths
from mcpd.config.editing.config_file import ConfigFile, ConfigFileError
from mcpd.config.editing.reversals import Reversal, map_reversals, reversal_between
from mcpd.manage.clients.placeholders import SecretMasker, SecretReferences
from mcpd.secrets.store import SecretStore

_FORMAT = 2


class Move(msgspec.Struct, frozen=True):
    """An entry that was replaced."""

    file: str
    table: tuple[str, ...]
    name: str
    entry: dict[str, Any]  # The entry as it was, with placeholders for its secrets.
    unit: str
    shared: str | None = None  # The name of mcpd's merged entry, or None if it kept its own.
    profile: str | None = None  # The profile of that merged entry.
    references: SecretReferences = {}


class ImportedUnit(msgspec.Struct):
    """A unit that was written for an entry. Its keys are noted to detect the user's later edits."""

    unit: str
    undecided: bool  # Nobody has chosen its network grant yet.
    network: list[str] | None
    command: list[str]  # For a remote server, this holds the URL.


class SavedLayout(msgspec.Struct, frozen=True):
    """While a file has this digest, the reversals give its text as it would be without mcpd."""

    digest: str
    reversals: list[Reversal] = []
    references: SecretReferences = {}
    bare_lines: list[int] = []
    backup: str | None = None  # Only format 1 has this name of a copy of the whole file.


class ImportRecord(msgspec.Struct):
    """`units` is indexed by the fingerprint of a server, and `layouts` by the path of a file."""

    format: int = _FORMAT
    moves: list[Move] = []
    units: dict[str, ImportedUnit] = msgspec.field(name="made", default_factory=dict)
    layouts: dict[str, SavedLayout] = msgspec.field(name="snapshots", default_factory=dict)

    def forget_unit(self, unit: str) -> None:
        self.units = {key: each for key, each in self.units.items() if each.unit != unit}

    def has_moves_in(self, file: Path) -> bool:
        return any(move.file == str(file) for move in self.moves)

    def current_layout(self, file: ConfigFile) -> SavedLayout | None:
        """Return the file's layout, unless someone else has edited the file since it was saved."""
        layout = self.layouts.get(str(file.path))
        if layout and layout.digest == digest(file.original):
            return layout
        return None


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def read(paths: Paths) -> ImportRecord:
    """Raises StoreError."""
    return _store(paths).read()


def write(paths: Paths, record: ImportRecord) -> None:
    """The caller must be inside `locked`. Raises StoreError."""
    _store(paths).write(record)


@contextlib.contextmanager
def locked(paths: Paths) -> Iterator[ImportRecord]:
    """Provide the record, and keep other commands out. Raises McpdError.

    The caller writes it after each step, so that an interrupted import can still be undone.
    """
    with files.locked(paths.imports):
        record = read(paths)
        if record.format < _FORMAT:
            _upgrade(paths, record)
        shutil.rmtree(paths.import_backups, ignore_errors=True)
        yield record


def forget(paths: Paths, unit: str) -> None:
    """Delete what the record could reveal of a unit's secrets. Raises McpdError."""
    with locked(paths) as record:
        if paths.imports.exists():
            # A fingerprint is also a digest of the secrets, against which guesses can be tested.
            record.forget_unit(unit)
            write(paths, record)


def _store(paths: Paths) -> JsonStore[ImportRecord]:
    if_damaged = "move it away and write the clients' entries by hand"
    return JsonStore(paths.imports, ImportRecord, ImportRecord, if_damaged)


def _upgrade(paths: Paths, record: ImportRecord) -> None:
    maskers = {move.file: SecretMasker(SecretStore(paths)) for move in record.moves}
    for number, move in enumerate(record.moves):
        entry, references = maskers[move.file].mask_entry(move.entry, move.unit)
        record.moves[number] = msgspec.structs.replace(move, entry=entry, references=references)

    # Without a layout, undo still restores a file's entries, but not their order and spacing.
    old_layouts = record.layouts
    record.layouts = {}
    for path in old_layouts.keys() & maskers.keys():
        old, masker = old_layouts[path], maskers[path]
        try:
            current = ConfigFile(Path(path))
            backup = ConfigFile(paths.import_backups / str(old.backup))
        except ConfigFileError:
            continue
        if digest(current.original) == old.digest and masker.finds_all_in(backup.text):
            reversal = reversal_between(backup.text, current.text)
            masked = map_reversals([reversal], masker.mask_text)
            layout = SavedLayout(old.digest, masked, masker.references, backup.bare_lines)
            record.layouts[path] = layout
    record.format = _FORMAT
    write(paths, record)
