"""`mcpd deny`."""

import click

from mcpd.base.errors import McpdError
from mcpd.base.paths import Paths
from mcpd.base.text import one_line
from mcpd.cli.options import with_paths
from mcpd.cli.output import requests
from mcpd.cli.output.printing import say
from mcpd.manage import daemon_control


@click.command()
@click.argument("unit")
@click.argument("ids", metavar="[ID]...", nargs=-1)
@with_paths
def deny(paths: Paths, unit: str, ids: tuple[str, ...]) -> None:
    """Refuse a unit's waiting requests, or only those with these IDs.

    A held definition needs no refusal, since it stays held until you approve it.

    \b
    Examples:
      mcpd deny github
      mcpd deny github 3fa85f64
    """
    waiting = [request.id for request in daemon_control.waiting_requests(paths, unit)]
    unknown = one_line(", ".join(sorted(set(ids) - set(waiting))))
    if unknown:
        raise McpdError(f"{unit} has no waiting request {unknown}", f"run `mcpd review {unit}`")
    answered = daemon_control.answer(paths, unit, ids or waiting, "no")
    for each in answered:
        say(requests.outcome(each))
    if not answered:
        say(f"{unit} has no waiting request.")
