"""Lines in numbered files, of which only the newest few are kept."""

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
        self._number = 0  # of the file being written; 0 until that is known to end in a whole line

    def files(self) -> list[Path]:
        """Oldest first."""
        return sorted(self._folder.glob(f"{self._name}-{'[0-9]' * 9}.jsonl"))

    def append(self, lines: bytes, keep: int) -> None:
        """Raises OSError."""
        number, self._number = self._number, 0
        if not number:
            private_folder(self._folder)
            last = self.files()[-1:]
            number = int(last[0].stem[-9:]) if last else 1
            lines = b"\n" * len(last) + lines  # a crash or a full disk may have cut the last one
        with open(self._file(number), "ab", buffering=0, opener=open_private) as file:
            if file.write(lines) < len(lines):
                raise OSError("the disk is full")
            if file.tell() >= SIZE:
                number += 1
                self._file(number - keep).unlink(missing_ok=True)
        self._number = number

    def _file(self, number: int) -> Path:
        return self._folder / f"{self._name}-{number:09}.jsonl"

    def backwards(self, ends: dict[Path, int]) -> Iterator[bytes]:
        """Whole lines, newest first. Notes in `ends` where `onwards` is to go on."""
        files = self.files()
        ends |= dict.fromkeys(files, sys.maxsize)
        for file in reversed(files):
            yield from reversed(_lines(file, 0, ends))

    def onwards(self, ends: dict[Path, int]) -> Iterator[bytes]:
        """The whole lines that have been added beyond `ends`."""
        for file in self.files():
            yield from _lines(file, ends.get(file, 0), ends)


def _lines(file: Path, start: int, ends: dict[Path, int]) -> list[bytes]:
    try:
        with file.open("rb") as stream:
            stream.seek(min(start, os.fstat(stream.fileno()).st_size))
            *lines, unfinished = stream.read().split(b"\n")
            ends[file] = stream.tell() - len(unfinished)
    except FileNotFoundError:  # it has just been dropped
        return []
    return lines
