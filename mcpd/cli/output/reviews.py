"""Shows the definitions and requests that wait, for `review`, `approve`, `add` and `import`."""

from mcpd.base.text import one_line
from mcpd.cli.output import diffs, requests, terminal
from mcpd.cli.output.printing import say
from mcpd.policy.screening import reveal
from mcpd.protocol.control import DefinitionId, ReviewItem, UnitReview

_COLOURS = {"+": "green", "-": "red"}
_STATES = {
    "changed": "changed, so clients see the approved text",
    "new": "held, so clients do not see it until it is approved",
    "withdrawn": "held earlier, and the server does not offer it now",
    "flagged": "in use, but it looks suspicious",
}


def offer(review: UnitReview) -> None:
    """Show a unit's review, and the command that approves it."""
    show(review)
    if review.requests:
        say(f"To refuse the requests: mcpd deny {review.name}")
    if any("always" in request.answers for request in review.requests):
        say(f"To write them to the unit: mcpd approve {review.name} --always")
    if review.items or review.requests:
        say(f"To accept exactly this: mcpd approve {review.name}\n")


def show(review: UnitReview) -> None:
    lines = _problem_lines(review)
    for item in review.items:
        lines += _item_lines(review.name, item)
    for request in review.requests:
        lines += requests.lines(request)
    if lines:
        terminal.show(lines)


def title(definition: DefinitionId) -> str:
    return f"the {definition.kind} {one_line(reveal(definition.name), 200)}".rstrip()


def _problem_lines(review: UnitReview) -> list[str]:
    if not review.problem:
        return []
    cause = review.error.cause if review.error else review.problem
    lines = terminal.hanging(f"{review.name}: ", cause)
    if review.error and review.error.fix:
        lines += terminal.hanging("  fix: ", review.error.fix)
    return [*lines, ""]


def _item_lines(unit: str, item: ReviewItem) -> list[str]:
    state = _STATES[item.state]
    if item.state == "changed" and item.kind in ("tool", "prompt"):
        state += " and cannot use it"
    lines = terminal.folded(f"{unit}: {title(item)}: {state}", "bold")
    for finding in item.findings:
        lines += terminal.hanging("! ", finding, "yellow")
    if item.state == "flagged":
        body = diffs.whole(item.offered)
    else:
        body = diffs.diff(item.approved, item.offered)
    for line in body:
        lines += terminal.folded(line, _COLOURS.get(line[0]))
    return [*lines, ""]
