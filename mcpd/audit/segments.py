"""Stores lines in numbered files, and keeps only the newest few files."""

import itertools
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from mcpd.base.files import open_private, private_folder

SIZE = 1 << 20


class Segments:
    def __init__(self, folder: Path, name: str) -> None:
        self._folder = folder
        self._name = name
        # This is the number of the file being written, or 0 if that may end in half a line.
        self._number = 0

    def files(self) -> list[Path]:
        """Return the files, oldest first."""
        return sorted(self._folder.glob(f"{self._name}-{'[0-9]' * 9}.jsonl"))

    def append(self, lines: bytes, keep: int) -> None:
        """Raises OSError."""
        number = self._number
        self._number = 0  # It stays so if the write fails.
        if not number:
            private_folder(self._folder)
            number = 1
            existing = self.files()
            if existing:
                number = int(existing[-1].stem[-9:])
                lines = b"\n" + lines  # A crash or a full disk may have cut the last line.
        with open(self._file(number), "ab", buffering=0, opener=open_private) as file:
            if file.write(lines) < len(lines):
                raise OSError("the disk is full")
            if file.tell() >= SIZE:
                number += 1
                self._file(number - keep).unlink(missing_ok=True)
        self._number = number

    def _file(self, number: int) -> Path:
        return self._folder / f"{self._name}-{number:09}.jsonl"

    def newest_first(self, offsets: dict[Path, int]) -> Iterator[bytes]:
        """Return the whole lines, and note in `offsets` where `added_lines` is to continue.

        The newest file is read at once, and the older ones only if they are needed.
        """
        files = self.files()
        if not files:
            return iter(())
        offsets |= dict.fromkeys(files, sys.maxsize)
        newest = _read_lines(files.pop(), 0, offsets)
        older = (reversed(_read_lines(file, 0, offsets)) for file in reversed(files))
        return itertools.chain(reversed(newest), itertools.chain.from_iterable(older))

    def added_lines(self, offsets: dict[Path, int]) -> Iterator[bytes]:
        """Yield the whole lines that have been added after `offsets`."""
        for file in self.files():
            yield from _read_lines(file, offsets.get(file, 0), offsets)


def _read_lines(file: Path, start: int, offsets: dict[Path, int]) -> list[bytes]:
    try:
        with file.open("rb") as stream:
            stream.seek(min(start, os.fstat(stream.fileno()).st_size))
            *lines, unfinished = stream.read().split(b"\n")
            offsets[file] = stream.tell() - len(unfinished)
    except FileNotFoundError:  # The writer has just deleted it.
        return []
    return lines
