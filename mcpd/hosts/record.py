"""What imports have done, so that it can be undone. It holds tokens, so it is private."""

import contextlib
import hashlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from mcpd import files
from mcpd.hosts.file import Unusable
from mcpd.places import Places

_FORMAT = 1


class Move(msgspec.Struct, frozen=True):
    """An entry that was replaced."""

    file: str
    table: tuple[str, ...]
    name: str
    entry: dict[str, Any]  # as it was
    unit: str
    shared: str | None = None  # the entry that serves it with others; None if it kept its own
    profile: str | None = None  # that entry's


class Made(msgspec.Struct):
    """A unit that was written for an entry."""

    unit: str
    undecided: bool  # nobody has chosen its network grant
    network: list[str] | None  # as it was written
    command: list[str]  # or its url, likewise; a unit with another is not this server any more


class Snapshot(msgspec.Struct, frozen=True):
    """While a file has this digest, its backup is what it would be without mcpd."""

    digest: str
    backup: str


class Record(msgspec.Struct):
    format: int = _FORMAT
    moves: list[Move] = []
    made: dict[str, Made] = {}  # by the fingerprint of the launch
    snapshots: dict[str, Snapshot] = {}  # by file


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def read(places: Places) -> Record:
    """Raises Unusable."""
    file = _file(places)
    try:
        record = msgspec.json.decode(file.read_bytes(), type=Record)
    except FileNotFoundError:
        return Record()
    except msgspec.DecodeError as error:
        fix = f"move it away; the hosts' earlier files are in {backups(places)}"
        raise Unusable(f"{file} is damaged: {error}; fix: {fix}") from error
    if record.format != _FORMAT:
        raise Unusable(f"{file} is from a newer mcpd; fix: upgrade this one")
    return record


def write(places: Places, record: Record) -> None:
    files.replace(_file(places), msgspec.json.encode(record))


@contextlib.contextmanager
def held(places: Places) -> Iterator[Record]:
    """The record, while no other command changes it."""
    with files.locked(_file(places)):
        yield read(places)


def backups(places: Places) -> Path:
    return places.state / "backups"


def _file(places: Places) -> Path:
    return places.state / "imports.json"
