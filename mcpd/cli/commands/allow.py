"""`mcpd allow`."""

import click

from mcpd.base.paths import Paths
from mcpd.cli.options import with_paths
from mcpd.cli.output.printing import say


@click.command()
@click.argument("unit")
@click.option("--host", "hosts", metavar="HOST[:PORT]", multiple=True, help="Let it reach this.")
@click.option("--read", metavar="PATH", multiple=True, help="Let it read this.")
@click.option("--write", metavar="PATH", multiple=True, help="Let it read and write this.")
@with_paths
def allow(
    paths: Paths, unit: str, hosts: tuple[str, ...], read: tuple[str, ...], write: tuple[str, ...]
) -> None:
    """Add grants to a unit's file. Clients need not reconnect.

    \b
    Example:
      mcpd allow github --host api.github.com --read ~/notes
    """
    from mcpd.manage.allow import add_grants

    if not (hosts or read or write):
        raise click.UsageError("give --host, --read or --write")
    added = add_grants(paths, unit, hosts, read, write)
    for fact in added.facts:
        risk = f" Risky: {fact.risk}." if fact.risk else ""
        say(f"{unit} now {fact.topic.lower()} {fact.text}.{risk}")
    if not added.is_changed:
        say(f"{unit} had that already.")
