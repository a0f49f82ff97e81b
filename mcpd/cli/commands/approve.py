"""`mcpd approve`."""

import sys

import click

from mcpd.base.errors import McpdError
from mcpd.base.paths import Paths
from mcpd.base.text import one_line
from mcpd.cli.options import (
    with_paths,
)
from mcpd.cli.output import reviews
from mcpd.cli.output.printing import say
from mcpd.manage import daemon_control


@click.command()
@click.argument("unit")
@click.argument("names", metavar="[NAME]...", nargs=-1)
@click.option("-y", "--yes", is_flag=True, help="If there was no review, show one and accept it.")
@with_paths
def approve(paths: Paths, unit: str, names: tuple[str, ...], yes: bool) -> None:
    """Accept what `mcpd review` last showed, or only the NAMEs in it.

    \b
    Examples:
      mcpd approve github
      mcpd approve github create_issue
    """
    audiences = ["person"] if sys.stdin.isatty() else ["person", "program"]
    outcome = daemon_control.approve(paths, unit, names, audiences=audiences)
    if not outcome.approved:
        [review] = daemon_control.review(paths, unit, audience=None)
        if not review.items:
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
        outcome = daemon_control.approve(paths, unit, names, digests=digests)
    for definition in outcome.approved:
        say(f"Approved {reviews.title(definition)}.")
    if outcome.held:
        titles = one_line(", ".join(map(reviews.title, outcome.held)), 300)
        say(f"Still held: {titles}. Run `mcpd review {unit}`.")
