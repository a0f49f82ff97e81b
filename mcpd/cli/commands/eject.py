"""`mcpd eject`."""

import click

from mcpd.base.paths import Paths
from mcpd.cli.interaction import TerminalReporter
from mcpd.cli.options import with_paths


@click.command()
@click.argument("unit")
@with_paths
def eject(paths: Paths, unit: str) -> None:
    """Give one imported server back to the clients that it came from.

    \b
    Example:
      mcpd eject github
    """
    from mcpd.manage.eject import eject_unit

    eject_unit(paths, unit, TerminalReporter())
