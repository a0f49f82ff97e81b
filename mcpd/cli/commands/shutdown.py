"""`mcpd shutdown`."""

import click

from mcpd.base.paths import Paths
from mcpd.cli.options import (
    with_paths,
)
from mcpd.cli.output.printing import say
from mcpd.manage import daemon_control


@click.command()
@with_paths
def shutdown(paths: Paths) -> None:
    """Stop the daemon and every server, until a client needs them."""
    was_running = daemon_control.shut_down(paths)
    say("The daemon has stopped." if was_running else "The daemon is not running.")
