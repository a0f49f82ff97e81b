"""Prints text, JSON and tables. Characters that a terminal would obey are printed as escapes."""

import json
import sys
from collections.abc import Sequence

import click

from mcpd.base.text import inert
from mcpd.cli.output import terminal


def say(text: str, *, err: bool = False) -> None:
    """Print text with its own line breaks. With `err`, it goes to stderr."""
    click.echo(inert(text), err=err)


def tell(prose: str, *, err: bool = False) -> None:
    """Print sentences. On a terminal, long lines are wrapped between words."""
    stream = sys.stderr if err else sys.stdout
    if not stream.isatty():
        say(prose, err=err)
        return
    for line in prose.split("\n"):
        say("\n".join(terminal.folded(line)), err=err)


def say_json(value: object, indent: int | None = 2) -> None:
    say(json.dumps(value, indent=indent, ensure_ascii=False))


def say_table(headers: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """Print a table. Its last column is cut to fit the terminal."""
    terminal.show(terminal.table(headers, rows))
