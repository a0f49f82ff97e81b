"""login and logout."""

from __future__ import annotations

import os
import threading
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, TypeVar

import click

from mcpd.base.paths import Paths
from mcpd.base.text import one_line
from mcpd.cli import common, entering
from mcpd.cli.common import Failure, say, with_paths
from mcpd.manage.daemon_client import control_if_running, reload_if_running

if TYPE_CHECKING:
    from mcpd.transports.remote.server import RemoteServer

T = TypeVar("T")


@click.command(context_settings={"ignore_unknown_options": True})
@click.argument("unit")
@click.argument("arguments", metavar="[-- ARGUMENT...]", nargs=-1, type=click.UNPROCESSED)
@click.option(
    "--port", type=click.IntRange(1024, 65535), help="The port that the browser returns to."
)
@click.option("--scope", "scopes", metavar="NAME", multiple=True, help="Ask for this right too.")
@click.option("--tool", metavar="NAME", help="Call this tool, if that is what starts the sign-in.")
@common.workspace_option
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
    """Sign in to a server in your browser, once for all hosts.

    For a unit with a url, mcpd does the sign-in and keeps the tokens.

    A server with a command does its own. mcpd runs it once, with any ARGUMENTs added, shows the
    addresses that it asks you to open, and forwards the --port on which it waits for the browser.
    """
    declared = common.unit_named(paths, unit)
    if declared.url is None:
        if port is None or scopes:
            raise click.UsageError(f"{unit} signs in by itself: give its --port, and no --scope")
        raise SystemExit(entering.own_login(paths, unit, port, arguments, tool, workspace))
    if arguments or tool:
        raise click.UsageError(f"{unit} has a url, so it takes no --tool or ARGUMENT")
    if not declared.signs_in:
        raise Failure(f"{unit} has its own Authorization header; remove that to sign in instead")
    from mcpd.transports.remote.errors import RemoteError
    from mcpd.transports.remote.login import sign_in
    from mcpd.transports.remote.token_store import TokenStore

    safe = TokenStore(paths, unit)
    try:
        grant = _errand(paths, unit, workspace, lambda it: sign_in(it, safe, scopes, port, _show))
    except RemoteError as error:
        raise Failure(f"there was no sign-in to {unit}: {error}") from error
    reload_if_running(paths)
    control_if_running(paths, "renew", unit=unit)
    rights = f", with the scopes {' '.join(grant.scopes)}" if grant.scopes else ""
    say(one_line(f"Signed in to {unit} through {grant.issuer}{rights}."))


def _show(url: str) -> None:
    import webbrowser

    say(f"Open this address in your browser to sign in:\n\n  {url}\n", err=True)
    # Without a desktop, Python would start a text browser on top of that message.
    if any(map(os.environ.get, ("BROWSER", "DISPLAY", "WAYLAND_DISPLAY"))):
        threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()


@click.command()
@click.argument("unit")
@common.workspace_option
@with_paths
def logout(paths: Paths, unit: str, workspace: str | None) -> None:
    """Forget the sign-in of a unit that has a url, and have its tokens revoked."""
    if common.unit_named(paths, unit).url is None:
        raise Failure(f"{unit} has no url; a server with a command keeps its sign-in in its home")
    import trio

    from mcpd.secrets.store import SecretError
    from mcpd.transports.remote.errors import RemoteError
    from mcpd.transports.remote.token_store import TokenStore, revoke

    try:
        grant = trio.run(TokenStore(paths, unit).take)
    except SecretError as error:
        raise Failure(str(error)) from error
    if grant is None:
        raise Failure(f"{unit} is not signed in")
    reload_if_running(paths)
    say(f"Signed out of {unit}.")
    try:
        _errand(
            paths, unit, workspace, lambda it: revoke(it.web, grant, it.secret_of(grant.client))
        )
    except RemoteError as error:
        say(f"Its tokens stay valid until they expire: {error}.")


def _errand(
    paths: Paths, name: str, workspace: str | None, work: Callable[[RemoteServer], Awaitable[T]]
) -> T:
    """Raises RemoteError."""
    import trio

    from mcpd.loader.snapshot import load_snapshot
    from mcpd.transports.remote.one_off import run_errand

    unit = common.unit_named(paths, name)
    folder = entering.workspace_of(paths, name, unit, workspace)
    try:
        return trio.run(run_errand, name, unit, folder, load_snapshot(paths).system, work)
    except BaseExceptionGroup as group:
        if group.subgroup(KeyboardInterrupt):
            raise KeyboardInterrupt from None
        raise
