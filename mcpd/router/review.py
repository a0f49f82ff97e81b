"""What the user should look at in a unit's definitions, and approving it."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

import trio

from mcpd.base.errors import McpdError
from mcpd.catalog.listing import PINNED
from mcpd.policy import screening
from mcpd.policy.pins import Definition
from mcpd.router.entry import Entry

_REFRESH_PATIENCE = 2

State = Literal["changed", "new", "withdrawn", "flagged"]
Owners = dict[str, list[str]]  # for each tool's name, the units that have one by it


class Item(NamedTuple):
    definition: Definition
    state: State
    findings: list[str]


def tool_owners(entries: Iterable[Entry]) -> Owners:
    owners: Owners = {}
    for entry in entries:
        for tool in {each.name for each in entry.pins.approved if each.kind == "tool"}:
            owners.setdefault(tool, []).append(entry.name)
            owners[f"{entry.name}__{tool}"] = [entry.name]
    return owners


def held(entry: Entry) -> list[Definition]:
    every = (each for backend in entry.backends.values() for each in backend.screen.held())
    return list({(each.key, each.digest): each for each in every}.values())


def flagged(entry: Entry, owners: Owners) -> list[Item]:
    unit = entry.declared.unit
    unread = entry.pins.unread() if unit and unit.is_pinned else []
    items = (Item(each, "flagged", _findings(entry, clues, owners)) for each, clues in unread)
    return [item for item in items if item.findings]


def pending(entry: Entry, owners: Owners) -> list[Item]:
    def item(definition: Definition, state: State) -> Item:
        return Item(definition, state, _findings(entry, screening.clues(definition.value), owners))

    approved, offered = entry.pins.approved, held(entry)
    keys = {each.key for each in offered}
    past = (d for key, d in entry.pins.lately_held.items() if key not in keys)
    return [
        *(item(each, "changed" if approved.latest(each.key) else "new") for each in offered),
        *(item(each, "withdrawn") for each in past if each not in approved),
        *flagged(entry, owners),
    ]


def _findings(entry: Entry, clues: screening.Clues, owners: Owners) -> list[str]:
    # Clients put a prefix of their own in front of a name, as in mcp__mcpd__mail__send.
    names = {name: owners.get(name) or owners.get(_last_two(name), []) for name in clues.names}
    return clues.findings({n: of[0] for n, of in names.items() if of and entry.name not in of})


def _last_two(name: str) -> str:
    return "__".join(name.split("__")[-2:])


async def look_again(entry: Entry) -> None:
    """Bring the unit's listings up to date, starting it only where it has none."""
    if entry.pins.is_unsaved:
        entry.pins.save()
        _rescreen(entry)
    for backend in list(entry.backends.values()):
        if (attempt := backend.cataloguing()) is not None:
            await attempt.wait()
        upstreams = [run.handler for run in backend.service.runs if run.ready]
        events = [each.lists.refresh(kind) for each in upstreams for kind in PINNED.values()]
        with trio.move_on_after(_REFRESH_PATIENCE):
            for refreshed in events:
                await refreshed.wait()


def approve(entry: Entry, accepted: list[Definition]) -> None:
    """Raises OSError."""
    entry.pins.approve(accepted)
    _rescreen(entry)


def problem(entry: Entry) -> McpdError | None:
    """What is wrong with the unit's stored pins, and the fix."""
    unit = entry.declared.unit
    return entry.pins.problem if unit and unit.is_pinned else None


def _rescreen(entry: Entry) -> None:
    for backend in [*entry.backends.values(), *entry.retiring]:
        backend.rescreen()
