"""Lays text out for a terminal.

Whatever may have come from a server goes through `paint`, `hanging` or `table`, which make it
inert. So the only escapes and line breaks in what `show` prints are the ones made here.
"""

import os
import shutil
import sys
import textwrap
from collections.abc import Container, Iterable, Sequence
from typing import NamedTuple

import click

from mcpd.text import one_line

_NARROWEST = 24  # text that is cut or wrapped keeps this many columns
_GAP = 2


class Cell(NamedTuple):
    text: str
    colour: str | None = None


def width() -> int:
    return shutil.get_terminal_size().columns


def is_terminal() -> bool:
    return sys.stdout.isatty() and os.environ.get("TERM") != "dumb"


def show(lines: Iterable[str]) -> None:
    click.echo("\n".join(lines), color=is_terminal())


def paint(text: str, colour: str | None = None) -> str:
    """`colour` is one of click's, or "bold"."""
    line = one_line(text)
    if not colour or os.environ.get("NO_COLOR"):
        return line
    return click.style(line, bold=True) if colour == "bold" else click.style(line, fg=colour)


def hanging(lead: str, text: str, colour: str | None = None, most: int | None = None) -> list[str]:
    """`text` after `lead`. A terminal gets it wrapped under itself, in at `most` so many lines."""
    indent, lines = len(click.unstyle(lead)), [one_line(text)]
    if is_terminal():
        room = max(_NARROWEST, width() - indent)
        lines = textwrap.wrap(
            lines[0], room, max_lines=most, placeholder="…", break_on_hyphens=False
        )
    first, *rest = (paint(line, colour) for line in lines or [""])
    return [lead + first, *(" " * indent + line for line in rest)]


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
        [*(paint(*cell) for cell in first), paint(one_line(last.text, room), last.colour)]
        for *first, last in cells
    ]
    sides = ["right" if header in numeric else "left" for header in headers]
    text = tabulate.tabulate(painted, tablefmt="plain", disable_numparse=True, colalign=sides)
    return text.split("\n")
