"""The daemon's side of `mcpd review` and `mcpd approve`."""

from pathlib import Path
from typing import get_args

import trio

from mcpd.catalog.pins import Audience
from mcpd.policy.pins import Definition
from mcpd.protocol.messages import INVALID_PARAMS, UNAVAILABLE, Fields, Json, RpcError, get
from mcpd.router import review
from mcpd.router.entry import Entry
from mcpd.router.registry import Registry


async def show(
    registry: Registry, named: Entry | None, workspace: Path | None, audience: Audience | None
) -> Json:
    """What awaits the user. With an `audience`, it becomes what `approve` accepts from them."""
    entries = [named] if named else [e for e in registry.entries.values() if not e.pins.is_new]
    async with trio.open_nursery() as nursery:
        for entry in entries:
            registry.backend(entry, workspace)
            nursery.start_soon(review.look_again, entry)
    owners, units = review.tool_owners(registry.entries.values()), []
    for entry in entries:
        items = review.pending(entry, owners)
        try:
            if audience:
                entry.pins.show(audience, [item.definition for item in items])
        except OSError as error:
            raise _unsaved(entry, error) from None
        unseen = (b.problem for b in entry.backends.values() if not b.catalogue)
        obstacle = entry.obstacle(workspace) if named and not entry.backends else None
        obstacle = obstacle or next(unseen, None)
        problem = review.problem(entry) or (obstacle and obstacle.text)
        described = [_describe(entry, item) for item in items]
        units.append({"name": entry.name, "problem": problem, "items": described})
    return {"units": units}


def _describe(entry: Entry, item: review.Item) -> Json:
    definition = item.definition
    earlier = entry.pins.approved.latest(definition.key) if item.state != "flagged" else None
    return _name(definition) | {
        "state": item.state,
        "findings": item.findings,
        "approved": earlier and earlier.body,
        "offered": definition.body,
    }


def _name(definition: Definition) -> Json:
    return {"kind": definition.kind, "name": definition.name, "digest": definition.digest}


def approve(registry: Registry, entry: Entry, params: Fields) -> Json:
    """Accept what has the given digests, or else what the last review showed to these audiences."""
    names, audiences = (get(params, key, list[str]) or [] for key in ("names", "audiences"))
    if digests := get(params, "digests", set[str]):
        pending = review.pending(entry, review.tool_owners(registry.entries.values()))
        shown = [item.definition for item in pending if item.definition.digest in digests]
    else:
        reviews = (entry.pins.shown.get(who) for who in get_args(Audience) if who in audiences)
        shown = next(filter(None, reviews), [])
    accepted = [each for each in shown if not names or (each.name or each.kind) in names]
    if shown and (unknown := set(names) - {each.name or each.kind for each in accepted}):
        cause = f"the last review of {entry.name} did not show {', '.join(sorted(unknown))}"
        raise RpcError(INVALID_PARAMS, f"{cause}; run `mcpd review {entry.name}`")
    try:
        if accepted:
            review.approve(entry, accepted)
    except OSError as error:
        raise _unsaved(entry, error) from None
    return {"approved": [*map(_name, accepted)], "held": [*map(_name, review.held(entry))]}


def _unsaved(entry: Entry, error: OSError) -> RpcError:
    cause = f"the pins of {entry.name} cannot be saved ({error}), so nothing is approved"
    return RpcError(UNAVAILABLE, f"{cause}\n  fix: {entry.pins.how_to_save}")
