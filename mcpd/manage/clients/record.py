"""What imports have done, so that it can be undone. It holds no secret."""

import contextlib
import hashlib
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from mcpd.base import files
from mcpd.base.paths import Paths
from mcpd.manage.clients import layout
from mcpd.manage.clients.concealing import Concealer, References
from mcpd.manage.clients.file import HostFile, Unusable
from mcpd.secrets.store import SecretError, SecretStore

_FORMAT = 2


class Move(msgspec.Struct, frozen=True):
    """An entry that was replaced."""

    file: str
    table: tuple[str, ...]
    name: str
    entry: dict[str, Any]  # as it was, with placeholders for its secrets
    unit: str
    shared: str | None = None  # the entry that serves it with others; None if it kept its own
    profile: str | None = None  # that entry's
    references: References = {}


class Made(msgspec.Struct):
    """A unit that was written for an entry."""

    unit: str
    undecided: bool  # nobody has chosen its network grant
    network: list[str] | None  # as it was written
    command: list[str]  # or its url, likewise; a unit with another is not this server any more


class Snapshot(msgspec.Struct, frozen=True):
    """While a file has this digest, the reversals give what it would be without mcpd."""

    digest: str
    reversals: list[layout.Reversal] = []
    references: References = {}
    bare_lines: list[int] = []
    backup: str | None = None  # format 1 kept a copy of the whole file instead


class Record(msgspec.Struct):
    format: int = _FORMAT
    moves: list[Move] = []
    made: dict[str, Made] = {}  # by the fingerprint of the launch
    snapshots: dict[str, Snapshot] = {}  # by file


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def read(paths: Paths) -> Record:
    """Raises Unusable."""
    file = _file(paths)
    try:
        record = msgspec.json.decode(file.read_bytes(), type=Record)
    except FileNotFoundError:
        return Record()
    except msgspec.DecodeError as error:
        fix = "restore it, or move it away and write the clients' entries by hand"
        raise Unusable(f"{file} is damaged: {error}; fix: {fix}") from error
    if record.format > _FORMAT:
        raise Unusable(f"{file} is from a newer mcpd; fix: upgrade this one")
    return record


def write(paths: Paths, record: Record) -> None:
    files.replace(_file(paths), msgspec.json.encode(record))


@contextlib.contextmanager
def held(paths: Paths) -> Iterator[Record]:
    """The record, while no other command changes it."""
    with files.locked(_file(paths)):
        record = read(paths)
        try:
            if record.format < _FORMAT:
                _upgrade(paths, record)
            shutil.rmtree(_backups(paths), ignore_errors=True)
            yield record
        except SecretError as error:
            raise Unusable(str(error)) from error


def forget(paths: Paths, unit: str) -> None:
    """Prepare for the deletion of a unit's secrets, so that none outlasts it. Raises Unusable."""
    with held(paths) as record:
        if _file(paths).exists():
            # A fingerprint is a digest of the secrets too, against which guesses can be tested.
            record.made = {key: made for key, made in record.made.items() if made.unit != unit}
            write(paths, record)


def _upgrade(paths: Paths, record: Record) -> None:
    """Format 1 held the entries with their secrets, and a copy of each file."""
    concealers = {move.file: Concealer(SecretStore(paths)) for move in record.moves}
    for number, move in enumerate(record.moves):
        entry, references = concealers[move.file].entry(move.entry, move.unit)
        record.moves[number] = msgspec.structs.replace(move, entry=entry, references=references)
    earlier, record.snapshots = record.snapshots, {}
    for path in earlier.keys() & concealers.keys():
        snapshot, concealer = earlier[path], concealers[path]
        with contextlib.suppress(Unusable):  # undo then restores the entries without their layout
            now, backup = HostFile(Path(path)), HostFile(_backups(paths) / str(snapshot.backup))
            if digest(now.found) == snapshot.digest and concealer.finds_all_in(backup.text):
                reversals = layout.rewritten(
                    [layout.reversal(backup.text, now.text)], concealer.text
                )
                record.snapshots[path] = Snapshot(
                    snapshot.digest, reversals, concealer.references, backup.bare_lines
                )
    record.format = _FORMAT
    write(paths, record)


def _backups(paths: Paths) -> Path:
    return paths.state / "backups"


def _file(paths: Paths) -> Path:
    return paths.state / "imports.json"
