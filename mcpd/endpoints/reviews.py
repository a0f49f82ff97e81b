"""The daemon's side of `mcpd review` and `mcpd approve`."""

from pathlib import Path

import trio

from mcpd.policy.pins import Definition
from mcpd.protocol.messages import INVALID_PARAMS, UNAVAILABLE, Json, RpcError
from mcpd.router import review
from mcpd.router.entry import Entry
from mcpd.router.registry import Registry


async def show(
    registry: Registry, named: Entry | None, workspace: Path | None, *, is_shown: bool
) -> Json:
    """What awaits the user. If it is shown, it becomes the one thing that `approve` accepts."""
    entries = [named] if named else [e for e in registry.entries.values() if not e.pins.is_new]
    async with trio.open_nursery() as nursery:
        for entry in entries:
            registry.backend(entry, workspace)
            nursery.start_soon(review.look_again, entry)
    owners, units = review.tool_owners(registry.entries.values()), []
    for entry in entries:
        items = review.pending(entry, owners)
        try:
            if is_shown:
                entry.pins.show([item.definition for item in items])
        except OSError as error:
            raise _unsaved(entry, error) from None
        unseen = (b.problem for b in entry.backends.values() if not b.catalogue)
        obstacle = entry.obstacle(workspace) if named and not entry.backends else None
        problem = entry.pins.problem or obstacle or next(unseen, None)
        described = [_describe(entry, item) for item in items]
        units.append({"name": entry.name, "problem": problem, "items": described})
    return {"units": units}


def _describe(entry: Entry, item: review.Item) -> Json:
    definition = item.definition
    earlier = entry.pins.approved.latest(definition.key) if item.is_held else None
    return _name(definition) | {
        "state": "flagged" if not item.is_held else "changed" if earlier else "new",
        "findings": item.findings,
        "approved": earlier and earlier.body,
        "offered": definition.body,
    }


def _name(definition: Definition) -> Json:
    return {"kind": definition.kind, "name": definition.name, "digest": definition.digest}


def approve(entry: Entry, names: list[str], digests: list[str] | None) -> Json:
    """Accept what the last review showed: all of it, or what has one of these names or digests."""
    shown = [each for each in entry.pins.shown if digests is None or each.digest in digests]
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
    return RpcError(UNAVAILABLE, f"the pins of {entry.name} cannot be saved: {error}")
