"""`mcpd logs`."""

import time

import click

from mcpd.base.paths import Paths
from mcpd.cli.options import (
    json_option,
    with_paths,
)
from mcpd.cli.output import terminal
from mcpd.cli.output.printing import say_json
from mcpd.manage.log_reader import LogLine, LogReader
from mcpd.manage.unit_lookup import unknown_unit

_POLL_INTERVAL = 0.2  # seconds


@click.command()
@click.argument("unit", required=False)
@click.option("-f", "--follow", is_flag=True, help="Keep printing new lines.")
@click.option(
    "-n",
    "--lines",
    type=click.IntRange(0),
    default=200,
    help="How many of the last lines to print.",
)
@json_option
@with_paths
def logs(paths: Paths, unit: str | None, follow: bool, lines: int, as_json: bool) -> None:
    """Print the log of UNIT, or all logs together.

    A unit's log has what its server wrote to stderr, and what mcpd did with the server.

    \b
    Examples:
      mcpd logs --follow
      mcpd logs github --lines 20
    """
    if unit and not paths.log(unit).exists() and not paths.unit_file(unit).exists():
        raise unknown_unit(paths, unit)
    reader = LogReader(paths, unit)
    _show(reader.new_lines(lines), with_source=not unit, as_json=as_json)
    while follow:
        time.sleep(_POLL_INTERVAL)
        _show(reader.new_lines(), with_source=not unit, as_json=as_json)


def _show(lines: list[LogLine], *, with_source: bool, as_json: bool) -> None:
    for line in lines:
        if as_json:
            say_json({"time": line.time, "unit": line.source, "text": line.text}, indent=None)
        elif with_source:
            terminal.show(terminal.folded(f"{line.time} {line.source} {line.text}"))
        else:
            terminal.show(terminal.folded(f"{line.time} {line.text}"))
