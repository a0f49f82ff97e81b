"""check."""

import dataclasses

import click

from mcpd.cli.common import NoUnit, json_option, say, say_json, tell, with_places
from mcpd.places import Places


@click.command()
@click.argument("names", metavar="[UNIT]...", nargs=-1)
@json_option
@with_places
def check(places: Places, names: tuple[str, ...], as_json: bool) -> None:
    """Validate units and settings, without a daemon."""
    from mcpd.confine.review import review

    findings = review(places)
    if unknown := set(names) - findings.units.keys():
        raise NoUnit(places, min(unknown))
    units = {name: found for name, found in findings.units.items() if name in names or not names}
    everything = [(None, findings.settings), *units.items()]
    errors = [(name, each) for name, found in everything for each in found.errors]
    warnings = [(name, each) for name, found in everything for each in found.warnings]
    if as_json:
        say_json(
            {
                kind: [
                    {"unit": name, **dataclasses.asdict(problem), "file": str(problem.file)}
                    for name, problem in problems
                ]
                for kind, problems in (("errors", errors), ("warnings", warnings))
            }
        )
    else:
        for _, problem in errors:
            tell(str(problem))
        for _, problem in warnings:
            tell(str(dataclasses.replace(problem, cause=f"warning: {problem.cause}")))
        valid = sum(not found.errors for found in units.values())
        say(f"Valid units: {valid} of {len(units)} in {places.units}")
    if errors:
        raise SystemExit(1)
