"""serve, connect and shutdown."""

import contextlib
import os
import select

import click

from mcpd.base.paths import Paths
from mcpd.cli import common
from mcpd.cli.common import Failure, say, with_paths
from mcpd.connect import shim
from mcpd.daemon import start
from mcpd.manage.daemon_client import control_if_running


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
    say("The daemon has stopped." if stop_daemon(paths) else "The daemon is not running.")


def stop_daemon(paths: Paths) -> bool:
    """Whether there was one. It has ended by the time this returns."""
    answer = control_if_running(paths, "shutdown")
    if answer is None:
        return False
    pid = answer["daemon"]["pid"]
    with contextlib.suppress(ProcessLookupError):
        if not select.select([os.pidfd_open(pid)], [], [], 30)[0]:
            raise Failure(f"the daemon (pid {pid}) is still stopping; see `mcpd logs`")
    return True
