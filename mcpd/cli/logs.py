"""logs."""

import heapq
import itertools
import os
import re
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import click

from mcpd.base.paths import Paths
from mcpd.cli import screen
from mcpd.cli.common import NoUnit, json_option, say_json, with_paths


@click.command()
@click.argument("unit", required=False)
@click.option("-f", "--follow", is_flag=True, help="Keep printing new lines.")
@click.option("-n", "--lines", type=click.IntRange(0), default=200, help="How many to start with.")
@json_option
@with_paths
def logs(paths: Paths, unit: str | None, follow: bool, lines: int, as_json: bool) -> None:
    """Print UNIT's log, or all logs merged."""
    if unit and not (paths.log(unit).exists() or (paths.units / f"{unit}.toml").exists()):
        raise NoUnit(paths, unit)
    tails: dict[Path, _Tail] = {}
    for turn in itertools.count():
        files = [paths.log(unit)] if unit else [paths.daemon_log, *paths.logs.glob("*.log")]
        for file in files:
            if file not in tails:
                tails[file] = _Tail(file)
        most = -1 if turn else min(lines, sys.maxsize)
        merged = list(heapq.merge(*(tail.new_lines(most) for tail in tails.values())))
        for stamp, _, source, text in merged if turn else merged[max(0, len(merged) - lines) :]:
            if as_json:
                say_json({"time": stamp, "unit": source, "text": text}, indent=None)
            else:
                screen.show(
                    screen.folded(f"{stamp} {text}" if unit else f"{stamp} {source} {text}")
                )
        if not follow:
            return
        time.sleep(0.2)


class _Tail:
    """Reads a log from its rotated predecessor on, and follows it through later rotations."""

    def __init__(self, file: Path) -> None:
        self._file = file
        self._stream = _opened(Path(f"{file}.1"))
        self._unfinished = b""
        self._stamp = ""

    def new_lines(self, most: int) -> Iterator[tuple[str, int, str, str]]:
        """The last `most` of them, or all if that is negative."""
        data = self._stream.read() if self._stream else b""
        if newer := _opened(self._file):
            if self._stream and os.path.sameopenfile(self._stream.fileno(), newer.fileno()):
                newer.close()
            else:
                self._stream = newer
                data += newer.read()
        whole, _, self._unfinished = (b"\n" + self._unfinished + data).rpartition(b"\n")
        for number, line in enumerate(whole.rsplit(b"\n", most)[1:]):
            text = line.decode(errors="replace")
            if stamped := re.match(r"(\d{4}-\S+) (.*)", text):  # a traceback's lines have none
                self._stamp, text = stamped.groups()
            yield self._stamp, number, self._file.stem, text


def _opened(file: Path) -> BinaryIO | None:
    try:
        return file.open("rb")
    except FileNotFoundError:
        return None
