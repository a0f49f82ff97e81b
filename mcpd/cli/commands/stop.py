"""`mcpd stop`."""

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
def stop(paths: Paths, unit: str) -> None:
    """Stop a unit, and refuse its calls until you start it.

    \b
    Example:
      mcpd stop github
    """
    after = daemon_control.change_unit(paths, "stop", unit)
    say(f"{unit} is {after.state}.")
