"""`mcpd login`."""

import functools
import os
import threading

import click

from mcpd.base.errors import McpdError
from mcpd.base.paths import Paths
from mcpd.base.text import one_line
from mcpd.cli.options import (
    with_paths,
    workspace_option,
)
from mcpd.cli.output.printing import say
from mcpd.manage import daemon_control
from mcpd.manage.daemon_client import (
    control,
    control_if_running,
    reload_if_running,
)
from mcpd.manage.unit_lookup import unit_named


@click.command(context_settings={"ignore_unknown_options": True})
@click.argument("unit")
@click.argument("arguments", metavar="[-- ARGUMENT...]", nargs=-1, type=click.UNPROCESSED)
@click.option(
    "--port", type=click.IntRange(1024, 65535), help="The port that the browser returns to."
)
@click.option(
    "--scope", "scopes", metavar="NAME", multiple=True, help="Also ask for this OAuth scope."
)
@click.option("--tool", metavar="NAME", help="Call this tool to start the sign-in.")
@workspace_option
@with_paths
def login(
    paths: Paths,
    unit: str,
    arguments: tuple[str, ...],
    port: int | None,
    scopes: tuple[str, ...],
    tool: str | None,
    workspace: str | None,
) -> None:
    """Sign in to a server in your browser, once for all clients.

    If the unit has a url, mcpd does the sign-in and keeps the tokens.

    If the unit has a command, the server does its own sign-in. mcpd runs the server once, with the
    ARGUMENTs added. It shows the addresses to open, and forwards the --port on which the server
    waits for the browser.

    \b
    Examples:
      mcpd login notes
      mcpd login calendar --port 3000 -- auth
    """
    declared = unit_named(paths, unit)
    if declared.url is None:
        if port is None or scopes:
            raise click.UsageError(f"{unit} signs in by itself: give its --port, and no --scope")
        if declared.home == "instance":
            fix = 'remove home = "instance" from its unit'
            raise McpdError(f"{unit} would forget the sign-in", fix)
        raise SystemExit(_let_server_sign_in(paths, unit, workspace, port, arguments, tool))
    if arguments or tool:
        raise click.UsageError(f"{unit} has a url, so it takes no --tool or ARGUMENT")
    if not declared.signs_in:
        raise McpdError(f"{unit} has its own Authorization header", "remove that header to sign in")
    _sign_in_to_remote(paths, unit, workspace, port, scopes)


def _let_server_sign_in(
    paths: Paths,
    unit: str,
    workspace: str | None,
    port: int,
    arguments: tuple[str, ...],
    tool: str | None,
) -> int:
    """Return the server's exit status."""
    from mcpd.manage.one_off_runs import in_sandbox

    report = functools.partial(say, err=True)
    exit_status = in_sandbox(
        paths, unit, workspace, report, lambda sandbox: sandbox.login(port, arguments, tool)
    )
    status = daemon_control.status_if_running(paths, unit)
    if status and status.units[0].instances:  # they started before the sign-in
        control(paths, "restart", unit=unit, cwd=os.path.abspath(workspace or "."))
    return exit_status


def _sign_in_to_remote(
    paths: Paths, unit: str, workspace: str | None, port: int | None, scopes: tuple[str, ...]
) -> None:
    from mcpd.manage.one_off_runs import with_remote_server
    from mcpd.transports.remote.errors import RemoteError
    from mcpd.transports.remote.login import sign_in
    from mcpd.transports.remote.token_store import TokenStore

    store = TokenStore(paths, unit)
    try:
        grant = with_remote_server(
            paths, unit, workspace, lambda server: sign_in(server, store, scopes, port, _open)
        )
    except RemoteError as error:
        raise McpdError(f"the sign-in to {unit} failed: {error.cause}", error.fix) from error
    reload_if_running(paths)
    control_if_running(paths, "renew", unit=unit)
    with_scopes = f", with the scopes {' '.join(grant.scopes)}" if grant.scopes else ""
    say(one_line(f"Signed in to {unit} through {grant.issuer}{with_scopes}."))


def _open(url: str) -> None:
    import webbrowser

    say(f"Open this address in your browser to sign in:\n\n  {url}\n", err=True)
    # Without a desktop, Python would start a text browser that hides this message.
    if any(os.environ.get(name) for name in ("BROWSER", "DISPLAY", "WAYLAND_DISPLAY")):
        threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()
