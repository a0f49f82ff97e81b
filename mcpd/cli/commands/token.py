"""`mcpd token`."""

import os

import click

from mcpd.base.errors import McpdError
from mcpd.base.paths import Paths
from mcpd.cli.options import (
    json_option,
    profile_option,
    with_paths,
    workspace_option,
)
from mcpd.cli.output.printing import say, say_json, say_table, tell
from mcpd.daemon.tokens import BearerTokens
from mcpd.manage.unit_lookup import unknown_unit


@click.group()
def token() -> None:
    """Create, list and revoke bearer tokens for HTTP clients."""


@token.command()
@click.argument("name")
@click.option("--unit", metavar="NAME", help="Use only this unit.")
@profile_option
@workspace_option
@json_option
@with_paths
def create(
    paths: Paths,
    name: str,
    unit: str | None,
    profile: str | None,
    workspace: str | None,
    as_json: bool,
) -> None:
    """Print a new token. It cannot be shown again.

    The token gives access to all units, or to one unit or profile.

    \b
    Examples:
      mcpd token create laptop
      mcpd token create reviewer --profile review
    """
    from mcpd.confine.workspace import named
    from mcpd.loader.snapshot import load_snapshot

    if unit and profile:
        raise click.UsageError("give a unit or a profile, not both")
    snapshot = load_snapshot(paths)
    if unit and unit not in snapshot.units:
        raise unknown_unit(paths, unit)
    if profile and profile not in snapshot.settings.profiles:
        raise McpdError(f'there is no valid profile "{profile}" in {paths.settings}')
    if workspace:
        try:
            workspace = str(named(os.path.abspath(workspace), snapshot.system.user))
        except ValueError as error:
            raise McpdError(str(error)) from error
    secret = BearerTokens(paths).create(name, unit, profile, workspace)
    path = _url_path(unit, profile)
    if as_json:
        say_json({"name": name, "token": secret, "path": path})
        return
    say(secret)
    http = snapshot.settings.http
    if not http:
        where = f"{path}, after you add an [http] table to mcpd.toml"
    elif http.listen.endswith(":0"):
        where = f"{path}, at the port that `mcpd status` shows; it changes when the daemon restarts"
    else:
        where = f"http://{http.listen}{path}"
    tell(f'Send it as "Authorization: Bearer TOKEN" to {where}.', err=True)


@token.command("list")
@json_option
@with_paths
def list_tokens(paths: Paths, as_json: bool) -> None:
    """List the tokens, without their values.

    \b
    Example:
      mcpd token list --json
    """
    listed = [
        {
            "name": each.name,
            "created": each.created.isoformat(),
            "path": _url_path(each.unit, each.profile),
            "workspace": each.workspace,
        }
        for each in BearerTokens(paths).all().values()
    ]
    if as_json:
        say_json(listed)
    else:
        rows = [[value or "" for value in each.values()] for each in listed]
        say_table(("NAME", "CREATED", "PATH", "WORKSPACE"), rows)


@token.command()
@click.argument("name")
@with_paths
def revoke(paths: Paths, name: str) -> None:
    """Revoke a token, and end its sessions.

    \b
    Example:
      mcpd token revoke laptop
    """
    BearerTokens(paths).revoke(name)
    say(f"Revoked {name}.")


def _url_path(unit: str | None, profile: str | None) -> str:
    if unit:
        return f"/mcp/units/{unit}"
    if profile:
        return f"/mcp/profiles/{profile}"
    return "/mcp"
