"""serve, connect and shutdown."""

import contextlib
import os
import select

import click

from mcpd import address, claim, shim
from mcpd.cli import common
from mcpd.cli.common import Failure, say, with_places
from mcpd.places import Places
from mcpd.systemd import activation, service
from mcpd.systemd.manager import SystemdError

_PATIENCE = 20


@click.command()
@click.option("--detach", is_flag=True, hidden=True)
@common.home_option
def serve(detach: bool, home: str | None) -> None:
    """Run the daemon in the foreground."""
    places, passed = Places.find(common.chosen_home(home)), activation.take_listener()
    if detach or passed:  # then this is not the user's shell
        places = places.recall_shell()
    else:
        places.remember_shell()
    try:
        if detach and _start_service(places):
            return
        claimed = claim.claim(places, passed)
    except claim.AlreadyRunning:
        raise Failure(f"a daemon is listening on {places.socket}; see `mcpd status`") from None
    except (address.Unreachable, OSError) as error:
        raise Failure(str(error)) from error
    if detach:
        claim.detach(places)
    from mcpd import daemon  # only now: hosts can queue at the socket while this loads

    daemon.run(places, claimed, detached=detach)


def _start_service(places: Places) -> bool:
    """Whether the service has taken the job. A broken one must not leave hosts without mcpd."""
    with contextlib.suppress(SystemdError, OSError):
        if service.is_installed(places):
            service.start()
            return address.is_served(places.home) and places.socket.exists()
    return False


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
    """Stop the daemon and every server, until a host needs them."""
    say("The daemon has stopped." if stop_daemon(places) else "The daemon is not running.")


def stop_daemon(places: Places) -> bool:
    """Whether there was one. It has ended by the time this returns."""
    answer = common.ask(places, "shutdown", _PATIENCE)
    if answer is None:
        return False
    pid = answer["daemon"]["pid"]
    with contextlib.suppress(ProcessLookupError):
        if not select.select([os.pidfd_open(pid)], [], [], 30)[0]:
            raise Failure(f"the daemon (pid {pid}) is still stopping; see `mcpd logs`")
    return True
