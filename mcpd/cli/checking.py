"""check."""

import dataclasses

import click

from mcpd.base.paths import Paths
from mcpd.cli.common import NoUnit, json_option, say, say_json, tell, with_paths


@click.command()
@click.argument("names", metavar="[UNIT]...", nargs=-1)
@json_option
@with_paths
def check(paths: Paths, names: tuple[str, ...], as_json: bool) -> None:
    """Validate units and settings, without a daemon."""
    from mcpd.manage.check import review

    findings = review(paths)
    if unknown := set(names) - findings.units.keys():
        raise NoUnit(paths, min(unknown))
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
        say(f"Valid units: {valid} of {len(units)} in {paths.units}")
    if errors:
        raise SystemExit(1)
