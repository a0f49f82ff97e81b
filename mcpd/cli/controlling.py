"""start, stop, restart, quarantine, release and reload."""

import click

from mcpd.base.paths import Paths
from mcpd.cli.common import Failure, say, with_paths
from mcpd.connect import shim
from mcpd.manage.daemon_client import control


def _command(verb: str, summary: str) -> click.Command:
    @click.command(verb, help=summary)
    @click.argument("unit")
    @with_paths
    def command(paths: Paths, unit: str) -> None:
        after = control(paths, verb, unit=unit, cwd=shim.whereabouts(None)["cwd"])
        if verb in ("start", "restart") and not after["instances"]:
            evidence = "".join(f"\n  | {line}" for line in after["stderr"])
            raise Failure(f"{unit} did not start: {after['reason']}{evidence}")
        say(f"{unit} is {after['state']}.")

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
    report = control(paths, "reload")
    problems = [*report["daemon"]["problems"]]
    problems += [
        u["broken_edit"] or u["reason"]
        for u in report["units"]
        if u["broken_edit"] or u["state"] == "invalid"
    ]
    if problems:
        raise Failure("reloaded all but these:\n" + "\n".join(problems))
    say("Reloaded.")
