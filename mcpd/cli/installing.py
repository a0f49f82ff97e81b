"""install and uninstall."""

import click

from mcpd.base.paths import Paths
from mcpd.cli.common import Failure, say, with_paths
from mcpd.cli.importing import offer_undo
from mcpd.daemon import instance_lock
from mcpd.manage import daemon_control
from mcpd.systemd import service
from mcpd.systemd.manager import SystemdError


@click.command()
@with_paths
def install(paths: Paths) -> None:
    """Run the daemon as a systemd user service.

    Run it again after an upgrade. Connected hosts stay connected.
    """
    try:
        service.install(paths)
        instance_lock.prepare(paths)
        daemon_control.shut_down(paths)
        service.start(afresh=True)
    except SystemdError as error:
        raise Failure(str(error)) from error
    say(f"Installed mcpd.service and mcpd.socket in {service.folder(paths)}.")
    say("The daemon is running, and starts at each login.")


@click.command()
@with_paths
def uninstall(paths: Paths) -> None:
    """Stop and remove the systemd user service.

    Units, secrets and data stay. It offers to put back the entries that `mcpd import` replaced.
    """
    try:
        service.refuse_foreign(paths)
        if was_installed := service.is_installed(paths):
            service.uninstall(paths)
    except SystemdError as error:
        raise Failure(str(error)) from error
    if was_installed:
        say(f"Removed the service. Your units stay in {paths.units}, and data in {paths.state}.")
        say("A host that runs `mcpd connect` still starts the daemon on demand.")
    else:
        say("The service is not installed.")
    offer_undo(paths)
