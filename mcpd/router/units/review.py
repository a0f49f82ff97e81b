"""Finds what the user should look at in a unit's definitions, and approves it."""

import itertools
from collections.abc import Iterable
from typing import Literal, NamedTuple

import trio

from mcpd.base.errors import McpdError
from mcpd.catalog.listing import PINNED
from mcpd.policy import screening
from mcpd.policy.pins import Definition
from mcpd.router.units.entry import UnitEntry

_REFRESH_TIMEOUT = 2

ReviewState = Literal["changed", "new", "withdrawn", "flagged"]
Owners = dict[str, list[str]]  # Each tool name leads to the units that have such a tool.


class PendingDefinition(NamedTuple):
    definition: Definition
    state: ReviewState
    findings: list[str]


def tool_owners(entries: Iterable[UnitEntry]) -> Owners:
    owners: Owners = {}
    for entry in entries:
        for tool in {each.name for each in entry.pins.approved if each.kind == "tool"}:
            owners.setdefault(tool, []).append(entry.name)
            owners[f"{entry.name}__{tool}"] = [entry.name]
    return owners


def held(entry: UnitEntry) -> list[Definition]:
    distinct = {}
    for backend in entry.backends.values():
        for definition in backend.held():
            distinct[definition.key, definition.digest] = definition
    return list(distinct.values())


def left_out(entry: UnitEntry) -> list[str]:
    """Return a note on each malformed item or field that is missing from the unit's lists."""
    notes: list[str] = []
    for backend in entry.backends.values():
        live = [upstream.listing for upstream in backend.ready_upstreams()]
        for listing in live or backend.catalog.cached:
            notes += itertools.chain(*listing.offered.left_out.values())
    return list(dict.fromkeys(notes))


def flagged(entry: UnitEntry, owners: Owners) -> list[PendingDefinition]:
    """Return the definitions that were trusted on first use, and that have a finding."""
    if not _is_pinned(entry):
        return []
    items = []
    for definition, scan in entry.pins.unreviewed():
        findings = _findings(entry, scan, owners)
        if findings:
            items.append(PendingDefinition(definition, "flagged", findings))
    return items


def pending(entry: UnitEntry, owners: Owners) -> list[PendingDefinition]:
    def describe(definition: Definition, state: ReviewState) -> PendingDefinition:
        findings = _findings(entry, screening.scan(definition.value), owners)
        return PendingDefinition(definition, state, findings)

    approved = entry.pins.approved
    offered = held(entry)
    items = [describe(each, "changed" if approved.latest(each.key) else "new") for each in offered]
    offered_keys = {each.key for each in offered}
    for key, definition in entry.pins.recently_held.items():
        if key not in offered_keys and definition not in approved:
            items.append(describe(definition, "withdrawn"))
    return items + flagged(entry, owners)


def _findings(entry: UnitEntry, scan: screening.TextScan, owners: Owners) -> list[str]:
    foreign_tools = {}
    for name in scan.names:
        # Clients put a prefix of their own in front of a name, as in mcp__mcpd__mail__send.
        unprefixed = "__".join(name.split("__")[-2:])
        units = owners.get(name) or owners.get(unprefixed)
        if units and entry.name not in units:
            foreign_tools[name] = units[0]
    return scan.findings(foreign_tools)


async def refresh_listings(entry: UnitEntry) -> None:
    """Bring the unit's listings up to date. It is started only where it has no listing."""
    if entry.pins.is_unsaved:
        entry.pins.save()
        _on_pins_changed(entry)
    for backend in list(entry.backends.values()):
        attempt = backend.ensure_catalog()
        if attempt is not None:
            await attempt.wait()
        refreshes = [
            upstream.lists.refresh(kind)
            for upstream in backend.ready_upstreams()
            for kind in PINNED.values()
        ]
        with trio.move_on_after(_REFRESH_TIMEOUT):
            for refreshed in refreshes:
                await refreshed.wait()


def approve(entry: UnitEntry, accepted: list[Definition]) -> None:
    """Raises McpdError if the pins cannot be saved."""
    entry.pins.approve(accepted)
    _on_pins_changed(entry)


def problem(entry: UnitEntry) -> McpdError | None:
    """Return what is wrong with the unit's stored pins."""
    return entry.pins.problem if _is_pinned(entry) else None


def _is_pinned(entry: UnitEntry) -> bool:
    unit = entry.declared.unit
    return unit is not None and unit.is_pinned


def _on_pins_changed(entry: UnitEntry) -> None:
    for backend in entry.all_backends():
        backend.on_pins_changed()
