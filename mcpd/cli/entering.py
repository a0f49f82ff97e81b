"""shell and login: a unit's sandbox, run from the terminal rather than by the daemon."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

import click

from mcpd import address
from mcpd.cli import common
from mcpd.cli.common import Failure, say, with_places
from mcpd.places import Places

if TYPE_CHECKING:
    from mcpd.supervisor.visit import Visit


def _visit(
    places: Places, name: str, workspace: str | None, work: Callable[[Visit], Awaitable[int]]
) -> int:
    import trio

    from mcpd.config.references import needs_workspace
    from mcpd.confine.workspace import named
    from mcpd.supervisor.enclosure import NotEnclosed
    from mcpd.supervisor.visit import visit
    from mcpd.systemd import scope
    from mcpd.systemd.manager import SystemdError

    unit = common.unit_named(places, name)
    with contextlib.suppress(SystemdError):  # without a scope, it has no limits
        scope.enter()
    folder = None
    try:
        if needs_workspace(unit):
            folder = named(os.path.abspath(workspace or "."), places.user.resolve())
        return trio.run(visit, places, name, unit, folder, lambda text: say(text, err=True), work)
    except (ValueError, NotEnclosed) as error:
        raise Failure(f"{name} cannot start: {error}") from error


@click.command(context_settings={"ignore_unknown_options": True})
@click.argument("unit")
@click.argument("command", metavar="[-- COMMAND...]", nargs=-1, type=click.UNPROCESSED)
@common.workspace_option
@with_places
def shell(places: Places, unit: str, command: tuple[str, ...], workspace: str | None) -> None:
    """Run a shell, or COMMAND, in a sandbox just like UNIT's.

    \b
    Example:
      mcpd shell github -- curl https://api.github.com/user
    """
    # No start-up files: the server can write those in its home.
    plain = ["/bin/bash", "--norc"] if os.path.exists("/bin/bash") else ["/bin/sh"]
    raise SystemExit(_visit(places, unit, workspace, lambda visit: visit.shell(command or plain)))


@click.command(context_settings={"ignore_unknown_options": True})
@click.argument("unit")
@click.argument("arguments", metavar="[-- ARGUMENT...]", nargs=-1, type=click.UNPROCESSED)
@click.option(
    "--port", type=click.IntRange(1024, 65535), required=True, help="The callback's port."
)
@click.option("--tool", metavar="NAME", help="Call this tool, if that is what starts the sign-in.")
@common.workspace_option
@with_places
def login(
    places: Places,
    unit: str,
    arguments: tuple[str, ...],
    port: int,
    tool: str | None,
    workspace: str | None,
) -> None:
    """Let a server finish its own OAuth sign-in.

    It runs the server once, with any ARGUMENTs added, shows the addresses that it asks you to
    open, and forwards the port on which it waits for the browser.
    """
    if common.unit_named(places, unit).home == "instance":
        raise Failure(f'{unit} would forget the sign-in; remove home = "instance" from its unit')
    status = _visit(places, unit, workspace, lambda visit: visit.login(port, arguments, tool))
    if connection := address.connect(places.home):
        connection.close()
        if common.control(places, "status", unit=unit)["units"][0]["instances"]:
            common.control(places, "restart", unit=unit, cwd=os.path.abspath(workspace or "."))
    raise SystemExit(status)
