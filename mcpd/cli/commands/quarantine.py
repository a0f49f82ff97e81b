"""`mcpd quarantine`."""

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
def quarantine(paths: Paths, unit: str) -> None:
    """Kill a unit, and keep it stopped until you release it.

    \b
    Example:
      mcpd quarantine github
    """
    after = daemon_control.change_unit(paths, "quarantine", unit)
    say(f"{unit} is {after.state}.")
