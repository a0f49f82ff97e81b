"""Reads the logs of the daemon and the units, and follows them as they grow."""

import heapq
import os
import re
import sys
from pathlib import Path
from typing import BinaryIO, NamedTuple

from mcpd.base.paths import Paths, previous_log

_TIMESTAMPED = re.compile(r"(\d{4}-\S+) (.*)")


class LogLine(NamedTuple):
    """Lines sort by their time, and then by their place in the log."""

    time: str
    number: int
    source: str  # the name of a unit, or "daemon"
    text: str


class LogReader:
    """Reads the log of one unit, or else all logs merged by time."""

    def __init__(self, paths: Paths, unit: str | None) -> None:
        self._paths = paths
        self._unit = unit
        self._tails: dict[Path, _Tail] = {}

    def new_lines(self, limit: int = sys.maxsize) -> list[LogLine]:
        """Return the last `limit` of the lines that were written since the previous call."""
        for file in self._files():
            if file not in self._tails:
                self._tails[file] = _Tail(file)
        limit = min(limit, sys.maxsize)
        merged = list(heapq.merge(*(tail.new_lines(limit) for tail in self._tails.values())))
        return merged[max(0, len(merged) - limit) :]

    def _files(self) -> list[Path]:
        if self._unit:
            return [self._paths.log(self._unit)]
        return [self._paths.daemon_log, *self._paths.logs.glob("*.log")]


class _Tail:
    """Reads one log. It begins with the rotated file, and follows later rotations."""

    def __init__(self, file: Path) -> None:
        self._file = file
        self._stream = _open_if_present(previous_log(file))
        self._unfinished = b""  # the start of a line that is still being written
        self._time = ""

    def new_lines(self, limit: int) -> list[LogLine]:
        # With a line break before the first line too, the split below drops only the excess.
        data = b"\n" + self._unfinished + self._new_bytes()
        finished, _, self._unfinished = data.rpartition(b"\n")
        lines = []
        for number, line in enumerate(finished.rsplit(b"\n", limit)[1:]):
            text = line.decode(errors="replace")
            timestamped = _TIMESTAMPED.match(text)
            if timestamped:  # the lines of a traceback keep the time of the line before them
                self._time, text = timestamped.groups()
            lines.append(LogLine(self._time, number, self._file.stem, text))
        return lines

    def _new_bytes(self) -> bytes:
        data = self._stream.read() if self._stream else b""
        current = _open_if_present(self._file)
        if current is None:
            return data
        if self._stream and os.path.sameopenfile(self._stream.fileno(), current.fileno()):
            current.close()
            return data
        self._stream = current
        return data + current.read()


def _open_if_present(file: Path) -> BinaryIO | None:
    try:
        return file.open("rb")
    except FileNotFoundError:
        return None
