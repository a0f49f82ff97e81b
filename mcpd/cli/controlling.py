"""start, stop, restart, quarantine, release and reload."""

from typing import Literal

import click

from mcpd.base.paths import Paths
from mcpd.cli.common import Failure, say, with_paths
from mcpd.manage import daemon_control


def _command(
    verb: Literal["start", "stop", "restart", "release", "quarantine"], summary: str
) -> click.Command:
    @click.command(verb, help=summary)
    @click.argument("unit")
    @with_paths
    def command(paths: Paths, unit: str) -> None:
        if verb == "start" or verb == "restart":
            after = daemon_control.start_unit(paths, unit, restart=verb == "restart")
        else:
            after = daemon_control.change_unit(paths, verb, unit)
        say(f"{unit} is {after.state}.")

    return command


start = _command("start", "Start a unit now, and keep it running.")
stop = _command("stop", "Stop a unit, and refuse calls until it is started.")
restart = _command("restart", "Replace a unit's processes with new ones.")
release = _command("release", "End a unit's quarantine.")
quarantine = _command("quarantine", "Kill a unit, and keep it down until it is released.")


@click.command()
@with_paths
def reload(paths: Paths) -> None:
    """Read the units and settings again. Saving a file does this too."""
    report = daemon_control.reload(paths)
    problems = list(report.daemon.problems)
    for unit in report.units:
        if unit.broken_edit:
            problems.append(unit.broken_edit)
        elif unit.state == "invalid" and unit.reason:
            problems.append(unit.reason)
    if problems:
        raise Failure("reloaded all but these:\n" + "\n".join(problems))
    say("Reloaded.")
