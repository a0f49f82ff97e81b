"""Reads the trails of several units as one."""

import contextlib
import heapq
import itertools
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import msgspec

from mcpd.audit.records import CallRecord, Event
from mcpd.audit.segments import Segments

Record = CallRecord | Event

_DECODERS: dict[str, Callable[[bytes], Record]] = {
    "calls": msgspec.json.Decoder(CallRecord).decode,
    "events": msgspec.json.Decoder(Event).decode,
}


class Reader:
    def __init__(self, root: Path, unit: str | None, wanted: Callable[[Record], bool]) -> None:
        self._root = root
        self._unit = unit
        self._wanted = wanted
        self._ends: dict[Path, int] = {}

    def latest(self, count: int | None) -> list[Record]:
        """The last records, oldest first. A call that has ended appears once."""
        streams = [
            filter(self._wanted, _final(_decoded(segments.backwards(self._ends), name)))
            for name, segments in self._sources()
        ]
        newest = heapq.merge(*streams, key=_written_at, reverse=True)
        return sorted(itertools.islice(newest, count), key=lambda record: record.time)

    def news(self) -> list[Record]:
        """What has been written since the last look."""
        found = (_decoded(segments.onwards(self._ends), name) for name, segments in self._sources())
        return sorted(filter(self._wanted, itertools.chain(*found)), key=_written_at)

    def _sources(self) -> Iterator[tuple[str, Segments]]:
        for folder in self._root.glob("*/"):
            if self._unit in (None, folder.name):
                yield from ((name, Segments(folder, name)) for name in _DECODERS)


def _decoded(lines: Iterable[bytes], name: str) -> Iterator[Record]:
    for line in lines:
        with contextlib.suppress(ValueError, RecursionError):  # a line that a crash cut short
            yield _DECODERS[name](line)


def _final(newest_first: Iterable[Record]) -> Iterator[Record]:
    ended = set()
    for record in newest_first:
        if record.outcome != "open":
            ended.add(record.time)
        elif record.time in ended:
            continue
        yield record


def _written_at(record: Record) -> float:
    return record.time + (record.microseconds / 1e6 if isinstance(record, CallRecord) else 0)
