"""`mcpd approve`."""

import functools
import sys

import click

from mcpd.base.errors import McpdError
from mcpd.base.paths import Paths
from mcpd.base.text import one_line
from mcpd.cli.options import (
    with_paths,
)
from mcpd.cli.output import requests, reviews
from mcpd.cli.output.printing import say
from mcpd.manage import daemon_control


@click.command()
@click.argument("unit")
@click.argument("names", metavar="[NAME]...", nargs=-1)
@click.option("-y", "--yes", is_flag=True, help="If there was no review, show one and accept it.")
@click.option("--always", is_flag=True, help="Write what the requests ask for to the unit.")
@with_paths
def approve(paths: Paths, unit: str, names: tuple[str, ...], yes: bool, always: bool) -> None:
    """Accept what `mcpd review` last showed, or only the NAMEs in it.

    A NAME is the name of a definition, or the id of a request.

    \b
    Examples:
      mcpd approve github
      mcpd approve github create_issue
      mcpd approve github 3fa85f64 --always
    """
    audiences = ["person"] if sys.stdin.isatty() else ["person", "program"]
    accept = functools.partial(
        daemon_control.approve, paths, unit, names, always=always, is_terminal=sys.stdin.isatty()
    )
    outcome = accept(audiences=audiences)
    if not (outcome.approved or outcome.answered or outcome.risky):
        [review] = daemon_control.review(paths, unit, audience=None)
        if not (review.items or review.requests):
            say(review.problem or f"{unit} has nothing to approve.")
            return
        if not yes and not sys.stdin.isatty():
            raise McpdError(
                f"nothing of {unit} has been reviewed", f"run `mcpd review {unit}` first"
            )
        reviews.show(review)
        if not yes:
            click.confirm("Approve?", abort=True)
        digests = [item.digest for item in review.items]
        outcome = accept(digests=digests, ids=[request.id for request in review.requests])
    for definition in outcome.approved:
        say(f"Approved {reviews.title(definition)}.")
    for answered in outcome.answered:
        say(requests.outcome(answered))
    for request in outcome.risky:
        say(f"A risky request needs a terminal, or its id: mcpd approve {unit} {request.id}")
    if outcome.held:
        titles = one_line(", ".join(map(reviews.title, outcome.held)), 300)
        say(f"Still held: {titles}. Run `mcpd review {unit}`.")
