"""token create, list and revoke."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from typing import TYPE_CHECKING

import click

from mcpd.base.paths import Paths
from mcpd.cli import common
from mcpd.cli.common import Failure, NoUnit, say, tell, with_paths

if TYPE_CHECKING:
    from mcpd.daemon.tokens import Tokens


@click.group()
def token() -> None:
    """Manage bearer tokens for HTTP."""


@contextlib.contextmanager
def _store(paths: Paths) -> Iterator[Tokens]:
    from mcpd.daemon.tokens import TokenError, Tokens

    try:
        yield Tokens(paths.tokens)
    except TokenError as error:
        raise Failure(str(error)) from error


def _path(unit: str | None, profile: str | None) -> str:
    return f"/mcp/units/{unit}" if unit else f"/mcp/profiles/{profile}" if profile else "/mcp"


@token.command()
@click.argument("name")
@click.option("--unit", metavar="NAME", help="Use this unit's view.")
@common.profile_option
@common.workspace_option
@common.json_option
@with_paths
def create(
    paths: Paths,
    name: str,
    unit: str | None,
    profile: str | None,
    workspace: str | None,
    as_json: bool,
) -> None:
    """Print a new token, valid for one view. It cannot be shown again."""
    from mcpd.confine.workspace import named
    from mcpd.loader.snapshot import load_snapshot

    loaded = load_snapshot(paths)
    if unit and profile:
        raise click.UsageError("give a unit or a profile, not both")
    if unit and unit not in loaded.units:
        raise NoUnit(paths, unit)
    if profile and profile not in loaded.settings.profiles:
        raise Failure(f'there is no valid profile "{profile}" in {paths.settings}')
    try:
        folder = workspace and str(named(os.path.abspath(workspace), loaded.system.user))
    except ValueError as error:
        raise Failure(str(error)) from error
    with _store(paths) as store:
        secret = store.create(name, unit, profile, folder)
    http, path = loaded.settings.http, _path(unit, profile)
    if as_json:
        common.say_json({"name": name, "token": secret, "path": path})
        return
    say(secret)
    if not http:
        where = f"{path}, once mcpd.toml has an [http] table"
    elif http.listen.endswith(":0"):
        where = f"{path}, at the port that `mcpd status` shows; it changes with each daemon"
    else:
        where = f"http://{http.listen}{path}"
    tell(f'Send it as "Authorization: Bearer TOKEN" to {where}.', err=True)


@token.command("list")
@common.json_option
@with_paths
def list_tokens(paths: Paths, as_json: bool) -> None:
    """List the tokens, without their values."""
    keys = ("name", "created", "path", "workspace")
    with _store(paths) as store:
        rows = [
            (each.name, each.created.isoformat(), _path(each.unit, each.profile), each.workspace)
            for each in store.all().values()
        ]
    if as_json:
        common.say_json([dict(zip(keys, row, strict=True)) for row in rows])
    else:
        common.say_table([key.upper() for key in keys], [[c or "" for c in row] for row in rows])


@token.command()
@click.argument("name")
@with_paths
def revoke(paths: Paths, name: str) -> None:
    """Revoke a token, and end its sessions."""
    with _store(paths) as store:
        store.revoke(name)
    say(f"Revoked {name}.")
