"""serve, connect and shutdown."""

import contextlib
import os
import select

import click

from mcpd import address, shim
from mcpd.cli import common
from mcpd.cli.common import Failure, Line, say, with_places
from mcpd.places import Places


@click.command()
@click.option("--detach", is_flag=True, hidden=True)
@with_places
def serve(places: Places, detach: bool) -> None:
    """Run the daemon in the foreground."""
    from mcpd import claim

    if detach:
        places = places.recall_shell()
    try:
        listener = claim.claim(places)
    except claim.AlreadyRunning:
        raise Failure(f"a daemon is listening on {places.socket}; see `mcpd status`") from None
    if detach:
        claim.detach(places)
    from mcpd import daemon  # only now: hosts can queue at the socket while this loads

    daemon.run(places, listener)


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
@with_places
def shutdown(places: Places) -> None:
    """Stop the daemon and every server."""
    connection = address.connect(places.home)
    if connection is None:
        say("The daemon is not running.")
        return
    with connection:
        pid = Line(connection).request("mcpd/shutdown")["daemon"]["pid"]
    with contextlib.suppress(ProcessLookupError):
        if not select.select([os.pidfd_open(pid)], [], [], 30)[0]:
            raise Failure(f"the daemon (pid {pid}) is still stopping; see `mcpd logs`")
    say("The daemon has stopped.")
