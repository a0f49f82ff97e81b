"""review and approve."""

import sys

import click
import msgspec

from mcpd.base.paths import Paths
from mcpd.base.text import one_line
from mcpd.cli import diffs, screen
from mcpd.cli.common import Failure, json_option, say, say_json, with_paths
from mcpd.manage import daemon_control
from mcpd.policy.screening import reveal
from mcpd.protocol.control import DefinitionId, ReviewItem, UnitReview

_COLOURS = {"+": "green", "-": "red"}
_STATES = {
    "changed": "changed, so clients see the approved text",
    "new": "held, so clients do not see it until it is approved",
    "withdrawn": "held earlier, and not offered at present",
    "flagged": "in use, but look at it",
}


@click.command()
@click.argument("unit", required=False)
@json_option
@with_paths
def review(paths: Paths, unit: str | None, as_json: bool) -> None:
    """Show the definitions that are held or look suspicious."""
    units = daemon_control.review(paths, unit, "program" if as_json else "person")
    if as_json:
        say_json(msgspec.to_builtins(units))
        return
    for each in units:
        _offer(each)
    if not any(each.items or each.problem for each in units):
        say("Nothing to review.")


def review_unit(paths: Paths, unit: str) -> None:
    _offer(*daemon_control.review(paths, unit, "person"))


def _offer(unit: UnitReview) -> None:
    _show(unit)
    if unit.items:
        say(f"To accept exactly this: mcpd approve {unit.name}\n")


@click.command()
@click.argument("unit")
@click.argument("names", metavar="[NAME]...", nargs=-1)
@click.option("-y", "--yes", is_flag=True, help="If there was no review, show one and accept it.")
@with_paths
def approve(paths: Paths, unit: str, names: tuple[str, ...], yes: bool) -> None:
    """Accept what `mcpd review` last showed, or only the NAMEs in it."""
    audiences = ["person"] if sys.stdin.isatty() else ["person", "program"]
    outcome = daemon_control.approve(paths, unit, names, audiences=audiences)
    if not outcome.approved:
        [found] = daemon_control.review(paths, unit, None)
        if not found.items:
            say(found.problem or f"{unit} has nothing to approve.")
            return
        if not (yes or sys.stdin.isatty()):
            raise Failure(f"nothing of {unit} has been reviewed; run `mcpd review {unit}` first")
        _show(found)
        if not yes:
            click.confirm("Approve?", abort=True)
        digests = [item.digest for item in found.items]
        outcome = daemon_control.approve(paths, unit, names, digests=digests)
    for item in outcome.approved:
        say(f"Approved {_title(item)}.")
    if held := outcome.held:
        titles = one_line(", ".join(map(_title, held)), 300)
        say(f"Still held: {titles}. Run `mcpd review {unit}`.")


def _title(item: DefinitionId) -> str:
    return f"the {item.kind} {one_line(reveal(item.name), 200)}".rstrip()


def _state(item: ReviewItem) -> str:
    is_refused = item.state == "changed" and item.kind in ("tool", "prompt")
    return _STATES[item.state] + (" and cannot use it" if is_refused else "")


def _show(unit: UnitReview) -> None:
    lines = []
    if unit.problem:
        lines += screen.hanging(f"{unit.name}: ", unit.error.cause if unit.error else unit.problem)
        if unit.error and unit.error.fix:
            lines += screen.hanging("  fix: ", unit.error.fix)
        lines.append("")
    for item in unit.items:
        lines += screen.folded(f"{unit.name}: {_title(item)}: {_state(item)}", "bold")
        for finding in item.findings:
            lines += screen.hanging("! ", finding, "yellow")
        old, new = item.approved, item.offered
        for line in diffs.whole(new) if item.state == "flagged" else diffs.diff(old, new):
            lines += screen.folded(line, _COLOURS.get(line[0]))
        lines.append("")
    if lines:
        screen.show(lines)
