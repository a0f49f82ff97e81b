"""allow."""

import os
from pathlib import Path

import click

from mcpd.base.errors import McpdError
from mcpd.base.paths import Paths
from mcpd.cli.options import with_paths
from mcpd.cli.output.printing import say
from mcpd.manage.daemon_client import reload_if_running
from mcpd.manage.unit_lookup import unit_named


@click.command()
@click.argument("unit")
@click.option("--host", "hosts", metavar="HOST[:PORT]", multiple=True, help="Let it reach this.")
@click.option("--read", metavar="PATH", multiple=True, help="Let it read this.")
@click.option("--write", metavar="PATH", multiple=True, help="Let it read and write this.")
@with_paths
def allow(
    paths: Paths, unit: str, hosts: tuple[str, ...], read: tuple[str, ...], write: tuple[str, ...]
) -> None:
    """Add grants to a unit's file. Hosts need not reconnect.

    \b
    Example:
      mcpd allow github --host api.github.com --read ~/notes
    """
    from mcpd.config import amend
    from mcpd.config.document import ConfigError
    from mcpd.confine import grants
    from mcpd.confine.exposure import exposure
    from mcpd.confine.system import ConfinementError
    from mcpd.loader.snapshot import load_snapshot

    if not (hosts or read or write):
        raise click.UsageError("give --host, --read or --write")
    before, file, system = (
        unit_named(paths, unit),
        paths.units / f"{unit}.toml",
        load_snapshot(paths).system,
    )
    if before.url and (read or write):
        raise McpdError(f"{unit} has a url, so no grant can show it a file of this machine")
    entries = {
        ("network", "allow"): hosts,
        ("files", "read"): [_as_grant(path, paths.user) for path in read],
        ("files", "write"): [_as_grant(path, paths.user) for path in write],
    }
    try:
        content, after = amend.with_entries(file, entries)
        grants.resolve(after, system, None)
    except ConfigError as invalid:
        raise McpdError(f"{invalid.problems[0].cause}; fix: {invalid.problems[0].fix}") from invalid
    except ConfinementError as refusal:
        raise McpdError(str(refusal)) from refusal
    amend.save(file, content)
    reload_if_running(paths)
    known = set(exposure(before, system))
    for fact in (fact for fact in exposure(after, system) if fact not in known):
        say(
            f"{unit} now {fact.topic.lower()} {fact.text}."
            + (f" Risky: {fact.risk}." if fact.risk else "")
        )
    if before == after:
        say(f"{unit} had that already.")


def _as_grant(path: str, user: Path) -> str:
    from mcpd.config.references import literal

    if path.startswith("${workspace}"):
        return path
    whole = Path(os.path.abspath(os.path.expanduser(path)))
    short = Path("~", whole.relative_to(user)) if whole.is_relative_to(user) else whole
    return literal(str(short))
