"""Reads the audit logs of several units as one."""

import contextlib
import heapq
import itertools
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import msgspec

from mcpd.audit.records import AuditEvent, CallRecord
from mcpd.audit.segments import Segments

Record = CallRecord | AuditEvent
Decode = Callable[[bytes], Record]

_DECODERS: dict[str, Decode] = {
    "calls": msgspec.json.Decoder(CallRecord).decode,
    "events": msgspec.json.Decoder(AuditEvent).decode,
}


class AuditReader:
    def __init__(self, root: Path, unit: str | None, wanted: Callable[[Record], bool]) -> None:
        self._root = root
        self._unit = unit
        self._wanted = wanted
        self._offsets: dict[Path, int] = {}  # how far each file has been read

    def latest(self, count: int | None) -> list[Record]:
        """Return the last records, oldest first. A call that has ended appears once."""
        streams = []
        for segments, decode in self._sources():
            records = _decoded(segments.newest_first(self._offsets), decode)
            streams.append(filter(self._wanted, _without_superseded(records)))
        newest = heapq.merge(*streams, key=_written_at, reverse=True)
        return sorted(itertools.islice(newest, count), key=lambda record: record.time)

    def news(self) -> list[Record]:
        """Return the records that were written since the last call of either method."""
        records: list[Record] = []
        for segments, decode in self._sources():
            records += _decoded(segments.added_lines(self._offsets), decode)
        return sorted(filter(self._wanted, records), key=_written_at)

    def _sources(self) -> Iterator[tuple[Segments, Decode]]:
        for folder in self._root.glob("*/"):
            if self._unit in (None, folder.name):
                for name, decode in _DECODERS.items():
                    yield Segments(folder, name), decode


def _decoded(lines: Iterable[bytes], decode: Decode) -> Iterator[Record]:
    for line in lines:
        with contextlib.suppress(ValueError, RecursionError):  # A crash may have cut it short.
            yield decode(line)


def _without_superseded(newest_first: Iterable[Record]) -> Iterator[Record]:
    """Leave out the "open" record of each call that has ended."""
    ended = set()
    for record in newest_first:
        if record.outcome != "open":
            ended.add(record.time)
        elif record.time in ended:
            continue
        yield record


def _written_at(record: Record) -> float:
    if isinstance(record, CallRecord):
        return record.time + record.microseconds / 1e6
    return record.time
