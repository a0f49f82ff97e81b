"""`mcpd top`."""

import os

import click

from mcpd.base.paths import Paths
from mcpd.cli.options import (
    with_paths,
)
from mcpd.cli.output import terminal, top_screen
from mcpd.cli.output.answering import Answering
from mcpd.manage import daemon_control


@click.command()
@click.option(
    "-d",
    "--interval",
    metavar="SECONDS",
    type=click.FloatRange(0.1, 3600),
    default=1,
    help="The time between updates.",
)
@with_paths
def top(paths: Paths, interval: float) -> None:
    """Watch the units' call rates, latencies and memory.

    The busiest units come first. Press q to quit. In the last minute, half of the calls were
    faster than P50, and 99% were faster than P99.

    It also shows each request that waits for you, and takes your answer.

    If the output is not a terminal, it prints one table for the time since the daemon started.

    \b
    Examples:
      mcpd top
      mcpd top --interval 5
    """
    report = daemon_control.status(paths)
    if terminal.is_terminal():
        answering = Answering(paths) if os.isatty(0) else None
        top_screen.watch(lambda: daemon_control.status_if_running(paths), interval, answering)
    else:
        terminal.show(top_screen.frame(report, None))
