"""`mcpd release`."""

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
def release(paths: Paths, unit: str) -> None:
    """End a unit's quarantine.

    \b
    Example:
      mcpd release github
    """
    after = daemon_control.change_unit(paths, "release", unit)
    say(f"{unit} is {after.state}.")
