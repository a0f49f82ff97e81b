"""`mcpd restart`."""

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
def restart(paths: Paths, unit: str) -> None:
    """Replace a unit's processes with new ones.

    \b
    Example:
      mcpd restart github
    """
    after = daemon_control.start_unit(paths, unit, restart=True)
    say(f"{unit} is {after.state}.")
