"""shell, and a server's own sign-in: a unit's sandbox, run from the terminal."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING

import click

from mcpd.base.paths import Paths
from mcpd.cli import common
from mcpd.cli.common import Failure, say, with_paths
from mcpd.manage import daemon_control
from mcpd.manage.daemon_client import control

if TYPE_CHECKING:
    from mcpd.config.unit import Unit
    from mcpd.launcher.interactive import InteractiveSandbox


def workspace_of(paths: Paths, name: str, unit: Unit, given: str | None) -> Path | None:
    from mcpd.config.references import needs_workspace
    from mcpd.confine.workspace import named

    if not needs_workspace(unit):
        return None
    try:
        return named(os.path.abspath(given or "."), paths.user.resolve())
    except ValueError as error:
        raise Failure(f"{name} cannot start: {error}") from error


def _visit(
    paths: Paths,
    name: str,
    workspace: str | None,
    work: Callable[[InteractiveSandbox], Awaitable[int]],
) -> int:
    import trio

    from mcpd.launcher.interactive import visit
    from mcpd.launcher.launch import LaunchError
    from mcpd.loader.snapshot import load_snapshot
    from mcpd.systemd import scope
    from mcpd.systemd.manager import SystemdError

    unit = common.unit_named(paths, name)
    if unit.url:
        raise Failure(f"{name} has a url, so it has no sandbox on this machine to enter")
    with contextlib.suppress(SystemdError):  # without a scope, it has no limits
        scope.enter()
    folder = workspace_of(paths, name, unit, workspace)
    try:
        system = load_snapshot(paths).system
        return trio.run(visit, system, name, unit, folder, lambda text: say(text, err=True), work)
    except LaunchError as error:
        raise Failure(f"{name} cannot start: {error}") from error


@click.command(context_settings={"ignore_unknown_options": True})
@click.argument("unit")
@click.argument("command", metavar="[-- COMMAND...]", nargs=-1, type=click.UNPROCESSED)
@common.workspace_option
@with_paths
def shell(paths: Paths, unit: str, command: tuple[str, ...], workspace: str | None) -> None:
    """Run a shell, or COMMAND, in a sandbox just like UNIT's.

    \b
    Example:
      mcpd shell github -- curl https://api.github.com/user
    """
    # No start-up files: the server can write those in its home.
    plain = ["/bin/bash", "--norc"] if os.path.exists("/bin/bash") else ["/bin/sh"]
    raise SystemExit(_visit(paths, unit, workspace, lambda visit: visit.shell(command or plain)))


def own_login(
    paths: Paths,
    unit: str,
    port: int,
    arguments: tuple[str, ...],
    tool: str | None,
    workspace: str | None,
) -> int:
    """Let a server finish a sign-in of its own. Returns its exit status."""
    if common.unit_named(paths, unit).home == "instance":
        raise Failure(f'{unit} would forget the sign-in; remove home = "instance" from its unit')
    status = _visit(paths, unit, workspace, lambda visit: visit.login(port, arguments, tool))
    report = daemon_control.status_if_running(paths, unit)
    if report and report.units[0].instances:
        control(paths, "restart", unit=unit, cwd=os.path.abspath(workspace or "."))
    return status
