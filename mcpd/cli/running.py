"""serve, connect and shutdown."""

import click

from mcpd.base.paths import Paths
from mcpd.cli import common
from mcpd.cli.common import say, with_paths
from mcpd.connect import shim
from mcpd.daemon import start
from mcpd.manage import daemon_control


@click.command()
@click.option("--detach", is_flag=True, hidden=True)
@common.home_option
def serve(detach: bool, home: str | None) -> None:
    """Run the daemon in the foreground."""
    start.serve(common.chosen_home(home), detach=detach)


@click.command()
@click.argument("unit", required=False)
@common.profile_option
@common.workspace_option
@common.home_option
def connect(unit: str | None, profile: str | None, workspace: str | None, home: str | None) -> None:
    """Be a stdio MCP server for a host.

    It offers every unit, or UNIT alone under its own names, and starts the daemon if need be.
    """
    if unit and profile:
        raise click.UsageError("give a unit or a profile, not both")
    shim.run(common.chosen_home(home), unit, profile, workspace)


@click.command()
@with_paths
def shutdown(paths: Paths) -> None:
    """Stop the daemon and every server, until a host needs them."""
    say(
        "The daemon has stopped."
        if daemon_control.shut_down(paths)
        else "The daemon is not running."
    )
