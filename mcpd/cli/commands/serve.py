"""`mcpd serve`."""

import click

from mcpd.cli.options import (
    chosen_home,
    home_option,
)
from mcpd.daemon import start


@click.command()
@click.option("--detach", is_flag=True, hidden=True)
@home_option
def serve(detach: bool, home: str | None) -> None:
    """Run the daemon in the foreground.

    \b
    Example:
      mcpd serve --home /tmp/trial  # separate from your own units
    """
    start.serve(chosen_home(home), detach=detach)
