"""`mcpd install`."""

import click

from mcpd.base.paths import Paths
from mcpd.cli.options import (
    with_paths,
)
from mcpd.cli.output.printing import say
from mcpd.daemon import instance_lock
from mcpd.manage import daemon_control
from mcpd.systemd import service


@click.command()
@with_paths
def install(paths: Paths) -> None:
    """Run the daemon as a systemd user service.

    Run this again after an upgrade. Connected clients stay connected.
    """
    service.install(paths)
    instance_lock.prepare(paths)
    daemon_control.shut_down(paths)
    service.start(restart=True)
    say(f"Installed mcpd.service and mcpd.socket in {service.folder(paths)}.")
    say("The daemon is running, and starts at each login.")
