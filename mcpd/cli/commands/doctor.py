"""`mcpd doctor`."""

import dataclasses

import click

from mcpd.base.paths import Paths
from mcpd.cli.options import (
    json_option,
    with_paths,
)
from mcpd.cli.output import terminal
from mcpd.cli.output.printing import say_json

_COLOURS = {"ok": "green", "warning": "yellow", "failure": "red"}


@click.command()
@json_option
@with_paths
def doctor(paths: Paths, as_json: bool) -> None:
    """Check that servers can run here, and say what to fix.

    It launches two sandboxes, starts the daemon if that is not running, and reads each secret.

    \b
    Example:
      mcpd doctor --json
    """
    from mcpd.manage.doctor.checks import run_checks

    checks = []
    for name, verdict in run_checks(paths):
        checks.append({"name": name, **dataclasses.asdict(verdict)})
        if as_json:
            continue
        status = terminal.paint(verdict.status, _COLOURS[verdict.status])
        padding = " " * (8 - len(verdict.status))
        terminal.show(terminal.hanging(f"{status}{padding} {name:<8} ", verdict.detail))
        if verdict.fix:
            terminal.show(terminal.hanging(f"{'fix:':>17} ", verdict.fix))
    healthy = all(check["status"] != "failure" for check in checks)
    if as_json:
        say_json({"healthy": healthy, "checks": checks})
    if not healthy:
        raise SystemExit(1)
