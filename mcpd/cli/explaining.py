"""explain."""

from collections.abc import Iterator

import click

from mcpd.base.paths import Paths
from mcpd.cli import common, screen
from mcpd.cli.common import with_paths
from mcpd.confine.exposure import Fact, exposure
from mcpd.loader.snapshot import Snapshot, load_snapshot
from mcpd.policy import trifecta

_PARTS = ("private data", "untrusted text", "a way out")
_LEAK = "text from a stranger can have the model send your data out"


@click.command()
@click.argument("unit", required=False)
@common.json_option
@with_paths
def explain(paths: Paths, unit: str | None, as_json: bool) -> None:
    """Say what a unit can read, write and reach, or which views could leak."""
    loaded = load_snapshot(paths)
    if unit:
        declared = common.unit_named(paths, unit)
        played = zip(_PARTS, trifecta.parts(declared), strict=True)
        facts = [
            *exposure(declared, loaded.system),
            *(Fact("Brings", f"{part}: {reason}") for part, reason in played if reason),
            *_lethal_views(loaded, unit),
        ]
    else:
        none = Fact("Views", f"none combines {_PARTS[0]}, {_PARTS[1]} and {_PARTS[2]}")
        facts = [*_lethal_views(loaded, None)] or [none]
    if as_json:
        common.say_json([fact._asdict() for fact in facts])
    else:
        screen.show(_lines(facts))


def _lethal_views(loaded: Snapshot, member: str | None) -> Iterator[Fact]:
    units = {name: each.unit for name, each in loaded.units.items()}
    parts = {name: trifecta.parts(unit) for name, unit in units.items() if unit and unit.enabled}
    views = [("mcpd connect", [*parts], False)]
    views += [
        (f"mcpd connect --profile {name}", [*profile.units], profile.trifecta == "ask")
        for name, profile in loaded.settings.profiles.items()
    ]
    views += [(f"mcpd connect {name}", [name], False) for name in parts]
    for command, names, asks in views:
        inside = {name: parts[name] for name in names if name in parts}
        if (member is None or member in inside) and trifecta.is_complete(inside.values()):
            who = [[name for name in inside if inside[name][n]] for n in range(len(_PARTS))]
            a, b, c = (f"{p} ({', '.join(each)})" for p, each in zip(_PARTS, who, strict=True))
            text = f"`{command}` combines {a}, {b} and {c}"
            if asks:
                yield Fact("Views", f"{text}, and asks before the way out")
            else:
                yield Fact("Views", text, f'{_LEAK}; a profile with trifecta = "ask" asks first')


def _lines(facts: list[Fact]) -> Iterator[str]:
    topic = None
    for fact in facts:
        label, topic = "" if fact.topic == topic else f"{fact.topic}:", fact.topic
        yield from screen.hanging(f"{label:<9}", fact.text)
        if fact.risk:
            yield from screen.hanging(" " * 11, f"RISKY: {fact.risk}", "yellow")
