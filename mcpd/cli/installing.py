"""install and uninstall."""

import click

from mcpd import claim
from mcpd.cli.common import Failure, say, with_places
from mcpd.cli.importing import offer_undo
from mcpd.cli.running import stop_daemon
from mcpd.places import Places
from mcpd.systemd import service
from mcpd.systemd.manager import SystemdError


@click.command()
@with_places
def install(places: Places) -> None:
    """Run the daemon as a systemd user service.

    Run it again after an upgrade. Connected hosts stay connected.
    """
    try:
        service.install(places)
        claim.prepare(places)
        stop_daemon(places)
        service.start(afresh=True)
    except SystemdError as error:
        raise Failure(str(error)) from error
    say(f"Installed mcpd.service and mcpd.socket in {service.folder(places)}.")
    say("The daemon is running, and starts at each login.")


@click.command()
@with_places
def uninstall(places: Places) -> None:
    """Stop and remove the systemd user service.

    Units, secrets and data stay. It offers to put back the entries that `mcpd import` replaced.
    """
    try:
        service.refuse_foreign(places)
        if was_installed := service.is_installed(places):
            service.uninstall(places)
    except SystemdError as error:
        raise Failure(str(error)) from error
    if was_installed:
        say(f"Removed the service. Your units stay in {places.units}, and data in {places.state}.")
        say("A host that runs `mcpd connect` still starts the daemon on demand.")
    else:
        say("The service is not installed.")
    offer_undo(places)
