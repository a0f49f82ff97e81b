"""Lays text out for a terminal.

Whatever may have come from a server goes through `paint`, `hanging`, `folded` or `table`, which
make it inert. So the only escapes and line breaks in what `show` prints are the ones made here.
No line is left for the terminal to wrap, since padding could then put any text at the left edge.
"""

import os
import shutil
import sys
import textwrap
import unicodedata
from collections.abc import Container, Iterable, Sequence
from typing import NamedTuple

import click

from mcpd.base.text import inert, one_line

_NARROWEST = 24  # text that is cut or wrapped keeps this many columns
_LONGEST = 20_000  # wrapping takes quadratic time in the length of a word
_GAP = 2
_FILLER = "\0"  # stands for the first column of a wide character; inert text has none


class Cell(NamedTuple):
    text: str
    colour: str | None = None


def width() -> int:
    return shutil.get_terminal_size().columns


def height() -> int:
    """The lines that leave one for the prompt or the cursor."""
    return shutil.get_terminal_size().lines - 1


def is_terminal() -> bool:
    return sys.stdout.isatty() and os.environ.get("TERM") != "dumb"


def show(lines: Iterable[str]) -> None:
    click.echo("\n".join(lines), color=is_terminal())


def paint(text: str, colour: str | None = None) -> str:
    """`colour` is one of click's, or "bold"."""
    return _tint(one_line(text), colour)


def _tint(line: str, colour: str | None) -> str:
    if not colour or os.environ.get("NO_COLOR"):
        return line
    return click.style(line, bold=True) if colour == "bold" else click.style(line, fg=colour)


def hanging(
    lead: str, text: str, colour: str | None = None, max_lines: int | None = None
) -> list[str]:
    """Put `text` after `lead`. On a terminal it is wrapped, and its lines are aligned."""
    indent = len(click.unstyle(lead))
    first, *rest = (
        paint(line, colour) for line in _wrap(one_line(text), indent, max_lines=max_lines)
    )
    return [lead + first, *(" " * indent + line for line in rest)]


def folded(line: str, colour: str | None = None, onward: str = "    ") -> list[str]:
    """A whole line, with its spacing. On a terminal, what does not fit goes on after `onward`."""
    line = inert(line).replace("\n", " ")
    step = _LONGEST if is_terminal() else len(line) + 1
    first, *rest = [line[n : n + step] for n in range(0, len(line), step)] or [""]
    pieces = first, *(onward + each for each in rest)
    parts = [part for piece in pieces for part in _wrap(piece, 0, onward=onward)]
    return [_tint(part, colour) for part in parts]


def _wrap(line: str, indent: int, onward: str = "", max_lines: int | None = None) -> list[str]:
    if not is_terminal():
        return [line]
    filled = _filled(line)
    room = max(_NARROWEST, width() - indent - (filled != line))  # a break may part the two halves
    wrapper = textwrap.TextWrapper(
        room, subsequent_indent=onward, max_lines=max_lines, placeholder="…", break_on_hyphens=False
    )
    return [each.replace(_FILLER, "") for each in wrapper.wrap(filled)] or [""]


def _cut(text: str, room: int) -> str:
    filled = _filled(one_line(text))
    return (filled if len(filled) <= room else filled[: room - 1] + "…").replace(_FILLER, "")


def _filled(line: str) -> str:
    """`line` with as many characters as it takes columns."""
    if line.isascii():
        return line
    return "".join(_FILLER * (unicodedata.east_asian_width(c) in ("W", "F")) + c for c in line)


def table(
    headers: Sequence[str], rows: Sequence[Sequence[object]], numeric: Container[str] = ()
) -> list[str]:
    """The last column is cut to fit. The `numeric` ones are set to the right."""
    import tabulate

    cells = [
        [Cell(header, "bold") for header in headers],
        *([each if isinstance(each, Cell) else Cell(str(each)) for each in row] for row in rows),
    ]
    columns = list(zip(*cells, strict=True))
    lead = sum(_GAP + max(len(one_line(c.text)) for c in column) for column in columns[:-1])
    room = max(_NARROWEST, width() - lead)
    painted = [
        [*(paint(*cell) for cell in first), paint(_cut(last.text, room), last.colour)]
        for *first, last in cells
    ]
    sides = ["right" if header in numeric else "left" for header in headers]
    text = tabulate.tabulate(painted, tablefmt="plain", disable_numparse=True, colalign=sides)
    return text.split("\n")
