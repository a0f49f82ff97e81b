"""Lays out text for a terminal, so that a server's text cannot pass for mcpd's own.

1. Any text that may come from a server goes through `paint`, `hanging`, `folded` or `table`.
   They turn control characters into visible escapes.
2. So the only escape sequences and line breaks that `show` prints are the ones made here.
3. No line is left for the terminal to wrap. Otherwise a server could pad its text until a part of
   it began at the left edge, where mcpd's own lines begin.

Every command loads this module, so it imports slow libraries only where it uses them.
"""

import os
import sys
from collections.abc import Container, Iterable, Sequence
from typing import NamedTuple

import click

from mcpd.base.text import inert, one_line

_MIN_COLUMNS = 24  # for text that is cut or wrapped
_MAX_WRAPPED = 20_000  # characters at a time, because wrapping a long word takes quadratic time
_COLUMN_GAP = 2
_FILLER = "\0"  # takes the first column of a wide character; escaped text never contains it


class Cell(NamedTuple):
    text: str
    colour: str | None = None


def _size() -> os.terminal_size:
    import shutil

    return shutil.get_terminal_size()


def width() -> int:
    return _size().columns


def height() -> int:
    """Return the number of lines that fit above the prompt or the cursor."""
    return _size().lines - 1


def is_terminal() -> bool:
    return sys.stdout.isatty() and os.environ.get("TERM") != "dumb"


def show(lines: Iterable[str]) -> None:
    click.echo("\n".join(lines), color=is_terminal())


def paint(text: str, colour: str | None = None) -> str:
    """Return `text` on one line. `colour` is the name of one of click's colours, or "bold"."""
    return _coloured(one_line(text), colour)


def _coloured(line: str, colour: str | None) -> str:
    if not colour or os.environ.get("NO_COLOR"):
        return line
    if colour == "bold":
        return click.style(line, bold=True)
    return click.style(line, fg=colour)


def hanging(
    lead: str, text: str, colour: str | None = None, max_lines: int | None = None
) -> list[str]:
    """Put `text` after `lead`. On a terminal it is wrapped, and its lines are aligned."""
    indent = len(click.unstyle(lead))
    lines = _wrap(one_line(text), margin=indent, max_lines=max_lines)
    first, *rest = [paint(line, colour) for line in lines]
    return [lead + first, *(" " * indent + line for line in rest)]


def folded(line: str, colour: str | None = None, indent: str = "    ") -> list[str]:
    """Keep all of a line, with its spaces. On a terminal, the rest continues after `indent`."""
    line = inert(line).replace("\n", " ")
    if not is_terminal():
        return [_coloured(line, colour)]
    parts = _wrap(line[:_MAX_WRAPPED], indent=indent)
    for start in range(_MAX_WRAPPED, len(line), _MAX_WRAPPED):
        parts += _wrap(indent + line[start : start + _MAX_WRAPPED], indent=indent)
    return [_coloured(part, colour) for part in parts]


def _wrap(line: str, margin: int = 0, indent: str = "", max_lines: int | None = None) -> list[str]:
    if not is_terminal():
        return [line]
    import textwrap

    filled = _filled(line)
    columns = width() - margin
    if filled != line:
        columns -= 1  # a break may fall between a wide character and its filler
    wrapper = textwrap.TextWrapper(
        max(_MIN_COLUMNS, columns),
        subsequent_indent=indent,
        max_lines=max_lines,
        placeholder="…",
        break_on_hyphens=False,
    )
    return [each.replace(_FILLER, "") for each in wrapper.wrap(filled)] or [""]


def _cut(text: str, columns: int) -> str:
    filled = _filled(one_line(text))
    if len(filled) > columns:
        filled = filled[: columns - 1] + "…"
    return filled.replace(_FILLER, "")


def _filled(line: str) -> str:
    """Add fillers, so that the line has one character for each column that it takes."""
    if line.isascii():
        return line
    from unicodedata import east_asian_width

    return "".join(_FILLER + c if east_asian_width(c) in ("W", "F") else c for c in line)


def table(
    headers: Sequence[str], rows: Sequence[Sequence[object]], numeric: Container[str] = ()
) -> list[str]:
    """The last column is cut to fit. Columns with `numeric` headers are aligned to the right."""
    import tabulate

    cells = [[Cell(header, "bold") for header in headers]]
    for row in rows:
        cells.append([each if isinstance(each, Cell) else Cell(str(each)) for each in row])
    room = width()
    for column in range(len(headers) - 1):
        room -= _COLUMN_GAP + max(len(one_line(row[column].text)) for row in cells)
    for line in cells:
        last = line[-1]
        line[-1] = Cell(_cut(last.text, max(_MIN_COLUMNS, room)), last.colour)
    painted = [[paint(cell.text, cell.colour) for cell in line] for line in cells]
    sides = ["right" if header in numeric else "left" for header in headers]
    text = tabulate.tabulate(painted, tablefmt="plain", disable_numparse=True, colalign=sides)
    return text.split("\n")
