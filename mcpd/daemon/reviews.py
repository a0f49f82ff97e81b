"""Carries out `mcpd review` and `mcpd approve`."""

from pathlib import Path
from typing import get_args

import trio

from mcpd.approvals.queue import QueuedRequest
from mcpd.base.errors import McpdError
from mcpd.catalog.pins import Audience
from mcpd.daemon import requests
from mcpd.policy.pins import Definition
from mcpd.protocol.control import (
    ApprovalReply,
    DefinitionId,
    ErrorReport,
    ReviewItem,
    ReviewReply,
    UnitReview,
)
from mcpd.protocol.messages import Fields, get
from mcpd.router.units import review
from mcpd.router.units.entry import UnitEntry
from mcpd.router.units.registry import UnitRegistry


async def show(
    registry: UnitRegistry,
    named: UnitEntry | None,
    workspace: Path | None,
    audience: Audience | None,
) -> ReviewReply:
    """Return what waits for review in the `named` unit, or else in every unit that has been used.

    If there is an `audience`, a later `approve` from that audience accepts exactly these items.
    """
    queue = registry.queue
    used = [e for e in registry.entries.values() if not e.pins.is_new or queue.unanswered(e.name)]
    entries = [named] if named else used
    async with trio.open_nursery() as nursery:
        for entry in entries:
            # A server that waits for this review's answer cannot list.
            if any(request.wait for request in queue.unanswered(entry.name)):
                continue
            registry.backend(entry, workspace)
            nursery.start_soon(review.refresh_listings, entry)
    owners = review.tool_owners(registry.entries.values())
    units = []
    for entry in entries:
        items = review.pending(entry, owners)
        waiting = queue.unanswered(entry.name)
        if audience:
            for request in waiting:
                request.audiences.add(audience)
            entry.pins.show(audience, [item.definition for item in items])
        unit = UnitReview(entry.name, None, [_describe(entry, item) for item in items])
        unit.requests = [requests.describe(request) for request in waiting]
        problem = review.problem(entry) or _why_unlisted(entry, workspace, is_named=bool(named))
        if problem:
            unit.problem = str(problem)
            unit.error = ErrorReport.of(problem)
        units.append(unit)
    return ReviewReply(units)


def _why_unlisted(entry: UnitEntry, workspace: Path | None, *, is_named: bool) -> McpdError | None:
    obstacles = [backend.problem for backend in entry.backends.values() if not backend.catalog]
    if is_named and not entry.backends:
        obstacles.append(entry.obstacle(workspace))
    for obstacle in obstacles:
        if obstacle:
            return McpdError(obstacle.text, code=obstacle.code)
    return None


def _describe(entry: UnitEntry, item: review.PendingDefinition) -> ReviewItem:
    definition = item.definition
    earlier = entry.pins.approved.latest(definition.key) if item.state != "flagged" else None
    return ReviewItem(
        kind=definition.kind,
        name=definition.name,
        digest=definition.digest,
        state=item.state,
        findings=item.findings,
        approved=earlier.body if earlier else None,
        offered=definition.body,
    )


async def approve(registry: UnitRegistry, entry: UnitEntry, params: Fields) -> ApprovalReply:
    """Approve the definitions and requests that the user has seen, or only the named ones."""
    seen = _seen(registry, entry, params)
    names = get(params, "names", set[str]) or set()
    seen_requests = _seen_requests(registry, entry, params)
    unknown = names - {_typed_name(each) for each in seen} - {each.id for each in seen_requests}
    if (seen or seen_requests) and unknown:
        cause = f"the last review of {entry.name} did not show {', '.join(sorted(unknown))}"
        raise McpdError(cause, f"run `mcpd review {entry.name}`")
    accepted = [each for each in seen if not names or _typed_name(each) in names]
    if accepted:
        review.approve(entry, accepted)

    chosen = [each for each in seen_requests if not names or each.id in names]
    risky = []
    if not (names or get(params, "is_terminal", bool)):
        # A script that approves whatever comes must not hand a server the keys that it asks for.
        risky = [each for each in chosen if each.question.risk]
    answered = await requests.answer_all(
        registry.queue,
        [each for each in chosen if each not in risky],
        "always" if get(params, "always", bool) else "yes",
    )
    return ApprovalReply(
        approved=_identify(accepted),
        held=_identify(review.held(entry)),
        answered=answered,
        risky=[requests.describe(each) for each in risky],
    )


def _seen_requests(registry: UnitRegistry, entry: UnitEntry, params: Fields) -> list[QueuedRequest]:
    """Return the requests with the given ids, and those that a review has shown."""
    ids = get(params, "ids", set[str]) or set()
    audiences = get(params, "audiences", set[str]) or set()
    waiting = registry.queue.unanswered(entry.name)
    return [each for each in waiting if each.id in ids or each.audiences & audiences]


def _seen(registry: UnitRegistry, entry: UnitEntry, params: Fields) -> list[Definition]:
    """Return the definitions with the given digests, or else those of the last review."""
    digests = get(params, "digests", set[str])
    if digests:
        pending = review.pending(entry, review.tool_owners(registry.entries.values()))
        return [item.definition for item in pending if item.definition.digest in digests]
    audiences = get(params, "audiences", list[str]) or []
    for audience in get_args(Audience):
        if audience in audiences and entry.pins.shown.get(audience):
            return entry.pins.shown[audience]
    return []


def _typed_name(definition: Definition) -> str:
    """A server's instructions have no name, so the user types their kind."""
    return definition.name or definition.kind


def _identify(definitions: list[Definition]) -> list[DefinitionId]:
    return [DefinitionId(each.kind, each.name, each.digest) for each in definitions]
