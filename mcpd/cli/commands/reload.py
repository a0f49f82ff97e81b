"""`mcpd reload`."""

import click

from mcpd.base.errors import McpdError
from mcpd.base.paths import Paths
from mcpd.cli.options import (
    with_paths,
)
from mcpd.cli.output.printing import say
from mcpd.manage import daemon_control


@click.command()
@with_paths
def reload(paths: Paths) -> None:
    """Read the units and settings again, and report any errors.

    The daemon also reads a file by itself when you save it.
    """
    report = daemon_control.reload(paths)
    problems = list(report.daemon.problems)
    for unit in report.units:
        if unit.broken_edit:
            problems.append(unit.broken_edit)
        elif unit.state == "invalid" and unit.reason:
            problems.append(unit.reason)
    if problems:
        raise McpdError("everything was reloaded, except for these:\n" + "\n".join(problems))
    say("Reloaded.")
