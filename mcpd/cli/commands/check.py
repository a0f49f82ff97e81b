"""`mcpd check`."""

import dataclasses
from typing import TYPE_CHECKING

import click

from mcpd.base.paths import Paths
from mcpd.cli.options import (
    json_option,
    with_paths,
)
from mcpd.cli.output.printing import say, say_json, tell
from mcpd.manage.unit_lookup import unknown_unit

if TYPE_CHECKING:
    from mcpd.config.document import Problem


@click.command()
@click.argument("names", metavar="[UNIT]...", nargs=-1)
@json_option
@with_paths
def check(paths: Paths, names: tuple[str, ...], as_json: bool) -> None:
    """Check the units and settings for errors, without the daemon.

    \b
    Examples:
      mcpd check
      mcpd check github --json
    """
    from mcpd.manage.check import check_files

    result = check_files(paths)
    for name in names:
        if name not in result.units:
            raise unknown_unit(paths, name)
    units = {name: file for name, file in result.units.items() if name in names or not names}
    files = [(None, result.settings), *units.items()]
    errors = [(name, problem) for name, file in files for problem in file.errors]
    warnings = [(name, problem) for name, file in files for problem in file.warnings]
    if as_json:
        say_json({"errors": _as_json(errors), "warnings": _as_json(warnings)})
    else:
        for _, problem in errors:
            tell(str(problem))
        for _, problem in warnings:
            tell(str(dataclasses.replace(problem, cause=f"warning: {problem.cause}")))
        valid = [name for name, file in units.items() if not file.errors]
        say(f"Valid units: {len(valid)} of {len(units)} in {paths.units}")
    if errors:
        raise SystemExit(1)


def _as_json(problems: list[tuple[str | None, "Problem"]]) -> list[dict[str, object]]:
    return [
        {"unit": unit, **dataclasses.asdict(problem), "file": str(problem.file)}
        for unit, problem in problems
    ]
