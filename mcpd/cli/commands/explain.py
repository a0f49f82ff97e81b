"""`mcpd explain`."""

import click

from mcpd.base.paths import Paths
from mcpd.cli.options import (
    json_option,
    with_paths,
)
from mcpd.cli.output import terminal
from mcpd.cli.output.printing import say_json


@click.command()
@click.argument("unit", required=False)
@json_option
@with_paths
def explain(paths: Paths, unit: str | None, as_json: bool) -> None:
    """Show what a unit can read, write and reach.

    Without UNIT, it shows which combinations of units could leak your data.

    \b
    Examples:
      mcpd explain github
      mcpd explain
    """
    from mcpd.manage.explain import explain_unit, explain_views

    facts = explain_unit(paths, unit) if unit else explain_views(paths)
    if as_json:
        say_json([fact._asdict() for fact in facts])
        return
    lines = []
    previous_topic = None
    for fact in facts:
        label = "" if fact.topic == previous_topic else f"{fact.topic}:"
        previous_topic = fact.topic
        lines += terminal.hanging(f"{label:<9}", fact.text)
        if fact.risk:
            lines += terminal.hanging(" " * 11, f"RISKY: {fact.risk}", "yellow")
    terminal.show(lines)
