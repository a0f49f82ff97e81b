"""Works out what a unit is allowed to do, and which views could leak data.

A view could leak if its units together have all three parts of the "lethal trifecta".
"""

from collections.abc import Iterator
from typing import NamedTuple

from mcpd.base.paths import Paths
from mcpd.confine.exposure import Fact, exposure
from mcpd.loader.snapshot import Snapshot, load_snapshot
from mcpd.manage.limits_in_force import limit_facts
from mcpd.manage.unit_lookup import unit_named
from mcpd.policy import trifecta

_PARTS = ("private data", "untrusted text", "a way out")
_RISK = (
    "text from a stranger can make the model send your data out;"
    " mcpd asks once before a unit that can reach any public address,"
    ' and a profile with trifecta = "ask" asks before every way out'
)


class _ConnectCommand(NamedTuple):
    text: str
    units: list[str]
    asks_first: bool = False


def explain_unit(paths: Paths, name: str) -> list[Fact]:
    snapshot = load_snapshot(paths)
    unit = unit_named(paths, name)
    facts = [*exposure(unit, snapshot.system), *limit_facts(paths, unit)]
    for part, reason in zip(_PARTS, trifecta.parts(unit), strict=True):
        if reason:
            facts.append(Fact("Brings", f"{part}: {reason}"))
    return [*facts, *_views_that_could_leak(snapshot, with_unit=name)]


def explain_views(paths: Paths) -> list[Fact]:
    facts = list(_views_that_could_leak(load_snapshot(paths), with_unit=None))
    return facts or [Fact("Views", f"none combines {_PARTS[0]}, {_PARTS[1]} and {_PARTS[2]}")]


def _views_that_could_leak(snapshot: Snapshot, with_unit: str | None) -> Iterator[Fact]:
    parts = {
        name: trifecta.parts(loaded.unit)
        for name, loaded in snapshot.units.items()
        if loaded.unit and loaded.unit.enabled
    }
    for command in _connect_commands(snapshot, list(parts)):
        members = {name: parts[name] for name in command.units if name in parts}
        if with_unit and with_unit not in members:
            continue
        if not trifecta.is_complete(members.values()):
            continue
        phrases = []
        for position, part in enumerate(_PARTS):
            bringers = [name for name, reasons in members.items() if reasons[position]]
            phrases.append(f"{part} ({', '.join(bringers)})")
        text = f"`{command.text}` combines {phrases[0]}, {phrases[1]} and {phrases[2]}"
        if command.asks_first:
            yield Fact("Views", f"{text}, and asks before the way out")
        else:
            yield Fact("Views", text, _RISK)


def _connect_commands(snapshot: Snapshot, units: list[str]) -> Iterator[_ConnectCommand]:
    """Yield one command for each view: all units, each profile, and each unit alone."""
    yield _ConnectCommand("mcpd connect", units)
    for name, profile in snapshot.settings.profiles.items():
        asks_first = profile.trifecta == "ask"
        yield _ConnectCommand(f"mcpd connect --profile {name}", list(profile.units), asks_first)
    for name in units:
        yield _ConnectCommand(f"mcpd connect {name}", [name])
