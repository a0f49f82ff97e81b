"""The list of commands."""

import click

from mcpd import __version__
from mcpd.cli import (
    auditing,
    checking,
    controlling,
    declaring,
    doctor,
    entering,
    granting,
    importing,
    installing,
    running,
    secrets,
    seeing,
    tokens,
    trying,
    updating,
)
from mcpd.cli.common import home_option


@click.group(
    context_settings={"help_option_names": ["-h", "--help"]},
    commands=[
        *(running.serve, running.connect, running.shutdown),
        *(installing.install, installing.uninstall, doctor.doctor),
        *(declaring.add, declaring.remove, importing.import_, importing.eject, updating.update),
        *(checking.check, tokens.token),
        *(controlling.start, controlling.stop, controlling.restart, controlling.release),
        *(controlling.quarantine, controlling.reload),
        *(granting.allow, granting.explain, secrets.secret, entering.shell, entering.login),
        *(seeing.status, seeing.logs, auditing.audit, trying.tools, trying.call),
    ],
)
@home_option
@click.version_option(__version__, message="mcpd %(version)s")
def main(home: str | None) -> None:
    """Run MCP servers in sandboxes, behind one socket.

    Describe each server in ~/.config/mcpd/units/NAME.toml, and give your hosts
    `mcpd connect` as their one server.
    """
