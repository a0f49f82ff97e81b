"""`mcpd uninstall`."""

import os

import click

from mcpd.base.paths import Paths
from mcpd.cli.interaction import TerminalReporter
from mcpd.cli.options import (
    with_paths,
)
from mcpd.cli.output.printing import say, tell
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
    _offer_undo(paths)


def _offer_undo(paths: Paths) -> None:
    """Ask whether to put every imported entry back, because mcpd is being uninstalled."""
    from mcpd.manage.eject import count_imported, undo_import

    count = count_imported(paths)
    if count == 0:
        return
    question = f"Entries of your clients that lead to mcpd: {count}. Put the earlier ones back?"
    if os.isatty(0) and click.confirm(question):
        undo_import(paths, (), TerminalReporter())
    else:
        tell("Your clients still lead to mcpd; `mcpd import --undo` puts their entries back.")
