"""`mcpd secret`."""

import sys

import click

from mcpd.base.errors import McpdError
from mcpd.base.paths import Paths
from mcpd.cli.options import (
    json_option,
    with_paths,
)
from mcpd.cli.output.printing import say, say_json, say_table
from mcpd.manage.daemon_client import (
    reload_if_running,
)
from mcpd.manage.unit_lookup import unit_named


@click.group()
def secret() -> None:
    """Set, list and remove the secrets of units."""


@secret.command("set")
@click.argument("unit")
@click.argument("name")
@with_paths
def set_secret(paths: Paths, unit: str, name: str) -> None:
    """Store a secret. It asks for the value, or reads it from stdin.

    \b
    Example:
      gh auth token | mcpd secret set github GITHUB_PERSONAL_ACCESS_TOKEN
    """
    from mcpd.secrets.store import MAX_SIZE, SecretError, SecretStore, clean

    declared = unit_named(paths, unit).secrets.get(name)
    if declared is None or not declared.is_stored:
        why = "reads it from a command or file" if declared else f"has no [secrets.{name}] table"
        raise McpdError(f"{paths.unit_file(unit)} {why}, so it would not use the value")
    if sys.stdin.isatty():
        typed = click.prompt(name, hide_input=True, err=True).strip().encode(errors="replace")
    else:
        typed = sys.stdin.buffer.read(MAX_SIZE + 1)
    try:
        value = clean(typed)
    except SecretError as error:
        raise McpdError(f"the value was not stored: {error.cause}", error.fix) from error
    stored = SecretStore(paths).set(unit, name, value)
    reload_if_running(paths)
    place = paths.secrets if stored.value else "the keyring"
    say(f"Stored {name} for {unit} in {place}.")


@secret.command("list")
@click.argument("unit", required=False)
@json_option
@with_paths
def list_secrets(paths: Paths, unit: str | None, as_json: bool) -> None:
    """List the secrets and their sources, without their values.

    \b
    Example:
      mcpd secret list github
    """
    from mcpd.manage import secret_listing

    listed = [each for each in secret_listing.list_secrets(paths) if unit in (None, each.unit)]
    if as_json:
        say_json([each._asdict() for each in listed])
    else:
        say_table(("UNIT", "NAME", "SOURCE"), listed)


@secret.command("rm")
@click.argument("unit")
@click.argument("name")
@with_paths
def remove_secret(paths: Paths, unit: str, name: str) -> None:
    """Remove a stored secret, and stop the servers that have it.

    \b
    Example:
      mcpd secret rm github GITHUB_PERSONAL_ACCESS_TOKEN
    """
    from mcpd.secrets.store import SecretStore

    SecretStore(paths).remove(unit, name)
    reload_if_running(paths)
    say(f"Removed {name} of {unit}.")
