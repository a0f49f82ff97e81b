"""`mcpd uninstall`."""

import click

from mcpd.base.paths import Paths
from mcpd.cli.importing import offer_undo
from mcpd.cli.options import (
    with_paths,
)
from mcpd.cli.output.printing import say
from mcpd.systemd import service


@click.command()
@with_paths
def uninstall(paths: Paths) -> None:
    """Stop and remove the systemd user service.

    Units, secrets and data are kept. It offers to restore the entries that `mcpd import` replaced
    in your clients' files.
    """
    service.refuse_foreign(paths)
    if service.is_installed(paths):
        service.uninstall(paths)
        say(f"Removed the service. Your units stay in {paths.units}, and data in {paths.state}.")
        say("A client that runs `mcpd connect` still starts the daemon on demand.")
    else:
        say("The service is not installed.")
    offer_undo(paths)
