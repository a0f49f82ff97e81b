"""secret set, list and rm."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING

import click

from mcpd.base.paths import Paths
from mcpd.cli import common
from mcpd.cli.common import Failure, say, with_paths
from mcpd.manage.daemon_client import reload_if_running

if TYPE_CHECKING:
    from mcpd.secrets.store import SecretStore


@click.group()
def secret() -> None:
    """Manage units' secrets."""


@contextlib.contextmanager
def _store(paths: Paths) -> Iterator[SecretStore]:
    from mcpd.secrets.store import SecretError, SecretStore

    try:
        yield SecretStore(paths)
    except SecretError as error:
        raise Failure(str(error)) from error


@secret.command("set")
@click.argument("unit")
@click.argument("name")
@with_paths
def set_secret(paths: Paths, unit: str, name: str) -> None:
    """Store a secret, asking for its value or reading it from stdin.

    \b
    Example:
      gh auth token | mcpd secret set github GITHUB_PERSONAL_ACCESS_TOKEN
    """
    from mcpd.secrets.store import MAX_SIZE, SecretError, clean

    declared = common.unit_named(paths, unit).secrets.get(name)
    if declared is None or not declared.is_stored:
        why = "reads it from a command or file" if declared else f"has no [secrets.{name}] table"
        raise Failure(f"{paths.units / unit}.toml {why}, so it would not use the value")
    if sys.stdin.isatty():
        typed = click.prompt(name, hide_input=True, err=True).strip().encode(errors="replace")
    else:
        typed = sys.stdin.buffer.read(MAX_SIZE + 1)
    try:
        value = clean(typed)
    except SecretError as error:
        raise Failure(f"the value was not stored: {error}") from error
    with _store(paths) as store:
        kept = store.set(unit, name, value)
    reload_if_running(paths)
    say(f"Stored {name} for {unit} in {paths.secrets if kept.value else 'the keyring'}.")


@secret.command("list")
@click.argument("unit", required=False)
@common.json_option
@with_paths
def list_secrets(paths: Paths, unit: str | None, as_json: bool) -> None:
    """List secrets and where each comes from, without their values."""
    from mcpd.loader.snapshot import load_snapshot
    from mcpd.secrets.store import SIGN_IN

    units = load_snapshot(paths).units
    sources = {
        (name, key): "command" if each.command else "file" if each.file else "not set"
        for name, declared in units.items()
        for key, each in (declared.unit.secrets if declared.unit else {}).items()
    }
    remote = {name for name, each in units.items() if each.unit and each.unit.signs_in}
    with _store(paths) as store:
        for name, stored in store.all().items():
            for key, kept in stored.items():
                place = "store" if kept.value else "keyring"
                is_used = (
                    name in remote if key == SIGN_IN else sources.get((name, key)) == "not set"
                )
                sources[name, key] = (
                    place if is_used else sources.get((name, key), f"{place}, unused")
                )
    rows = [(*key, source) for key, source in sorted(sources.items()) if unit in (None, key[0])]
    if as_json:
        common.say_json([dict(zip(("unit", "name", "source"), row, strict=True)) for row in rows])
    else:
        common.say_table(("UNIT", "NAME", "SOURCE"), rows)


@secret.command("rm")
@click.argument("unit")
@click.argument("name")
@with_paths
def remove_secret(paths: Paths, unit: str, name: str) -> None:
    """Forget a stored secret, and stop the servers that hold it."""
    with _store(paths) as store:
        store.remove(unit, name)
    reload_if_running(paths)
    say(f"Removed {name} of {unit}.")
