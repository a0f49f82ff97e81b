"""`mcpd connect`."""

import click

from mcpd.cli.options import (
    chosen_home,
    home_option,
    profile_option,
    workspace_option,
)
from mcpd.connect import shim


@click.command()
@click.argument("unit", required=False)
@profile_option
@workspace_option
@home_option
def connect(unit: str | None, profile: str | None, workspace: str | None, home: str | None) -> None:
    """Act as a stdio MCP server. This is what a client runs.

    It offers every unit. With UNIT, it offers only that unit, and the tools keep their own names.
    It starts the daemon if that is not running.

    \b
    Examples:
      mcpd connect
      mcpd connect github
      mcpd connect --profile review --workspace ~/project
    """
    if unit and profile:
        raise click.UsageError("give a unit or a profile, not both")
    shim.run(chosen_home(home), unit, profile, workspace)
