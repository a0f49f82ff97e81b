"""`mcpd review`."""

import math
import os

import click
import msgspec

from mcpd.base.paths import Paths
from mcpd.cli.options import (
    json_option,
    with_paths,
)
from mcpd.cli.output import reviews, terminal
from mcpd.cli.output.answering import Answering, single_keys
from mcpd.cli.output.printing import say, say_json
from mcpd.manage import daemon_control


@click.command()
@click.argument("unit", required=False)
@click.option("-w", "--watch", is_flag=True, help="Stay open, and answer requests as they come.")
@json_option
@with_paths
def review(paths: Paths, unit: str | None, watch: bool, as_json: bool) -> None:
    """Show waiting requests, and held or suspicious definitions.

    A request is a question that has no answer yet, such as whether a server may read a folder.
    A definition is the text of a tool, a prompt or a server's instructions.

    \b
    Examples:
      mcpd review
      mcpd review github
      mcpd review --watch
    """
    if watch and (as_json or not os.isatty(0)):
        raise click.UsageError("--watch needs a terminal, and prints no JSON")
    units = daemon_control.review(paths, unit, "program" if as_json else "person")
    if as_json:
        say_json(msgspec.to_builtins(units))
        return
    for each in units:
        reviews.offer(each)
    if not any(each.items or each.requests or each.problem for each in units):
        say("Nothing to review.")
    if watch:
        _watch(Answering(paths, unit))


def _watch(answering: Answering) -> None:
    with single_keys():
        say("Waiting for requests. Press q to quit.")
        while answering.wait(math.inf):
            if answering.message:
                terminal.show(terminal.folded(answering.message))
                answering.message = ""
            terminal.show(["", *answering.lines()])
