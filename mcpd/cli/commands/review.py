"""`mcpd review`."""

import click
import msgspec

from mcpd.base.paths import Paths
from mcpd.cli.options import (
    json_option,
    with_paths,
)
from mcpd.cli.output import reviews
from mcpd.cli.output.printing import say, say_json
from mcpd.manage import daemon_control


@click.command()
@click.argument("unit", required=False)
@json_option
@with_paths
def review(paths: Paths, unit: str | None, as_json: bool) -> None:
    """Show the definitions that need approval or look suspicious.

    A definition is the text of a tool, a prompt or a server's instructions.

    \b
    Examples:
      mcpd review
      mcpd review github
    """
    units = daemon_control.review(paths, unit, "program" if as_json else "person")
    if as_json:
        say_json(msgspec.to_builtins(units))
        return
    for each in units:
        reviews.offer(each)
    if not any(each.items or each.problem for each in units):
        say("Nothing to review.")
