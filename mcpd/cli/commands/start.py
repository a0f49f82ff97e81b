"""`mcpd start`."""

import click

from mcpd.base.paths import Paths
from mcpd.cli.options import (
    with_paths,
)
from mcpd.cli.output.printing import say
from mcpd.manage import daemon_control


@click.command()
@click.argument("unit")
@with_paths
def start(paths: Paths, unit: str) -> None:
    """Start a unit now, and keep it running.

    \b
    Example:
      mcpd start github
    """
    after = daemon_control.start_unit(paths, unit)
    say(f"{unit} is {after.state}.")
