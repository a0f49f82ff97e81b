"""What the commands share: options, output, and the way to the daemon."""

import functools
import json
import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import click

from mcpd.base import address
from mcpd.base.errors import McpdError
from mcpd.base.paths import Paths
from mcpd.base.text import inert
from mcpd.cli import screen

if TYPE_CHECKING:
    from mcpd.config.unit import Unit

Json = dict[str, Any]

home_option = click.option(
    "--home", metavar="DIR", help="Keep everything in this one folder (or set MCPD_HOME)."
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
profile_option = click.option("--profile", metavar="NAME", help="Use this profile's view.")
workspace_option = click.option(
    "--workspace", metavar="DIR", help="The project folder, for units that use ${workspace}."
)


Failure = McpdError


class NoUnit(Failure):
    def __init__(self, paths: Paths, name: str) -> None:
        from mcpd.config.load import unit_files

        known = ", ".join(unit_files(paths)) or "none"
        super().__init__(f'there is no unit "{name}" (known: {known})')


def chosen_home(option: str | None) -> str | None:
    """`--home` may stand before the command or after it."""
    return address.chosen_home(option or click.get_current_context().find_root().params["home"])


def with_paths(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command `--home`, and pass it the paths of that home."""

    @home_option
    @functools.wraps(command)
    def wrapper(home: str | None, **options: object) -> None:
        paths = Paths.find(chosen_home(home))
        paths.remember_shell()
        command(paths, **options)

    return wrapper


def say(text: str, *, err: bool = False) -> None:
    click.echo(inert(text), err=err)


def tell(prose: str, *, err: bool = False) -> None:
    """As `say`, but a terminal gets it wrapped between words."""
    is_wrapped = (sys.stderr if err else sys.stdout).isatty()
    for line in prose.split("\n"):
        say("\n".join(screen.folded(line)) if is_wrapped else line, err=err)


def say_json(value: object, indent: int | None = 2) -> None:
    say(json.dumps(value, indent=indent, ensure_ascii=False))


def say_table(headers: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """The last column is cut to fit the terminal."""
    screen.show(screen.table(headers, rows))


def unit_named(paths: Paths, name: str) -> "Unit":
    from mcpd.config.document import ConfigError
    from mcpd.config.load import load_unit, unit_files

    files = unit_files(paths)
    if name not in files:
        raise NoUnit(paths, name)
    try:
        return load_unit(files[name])[0]
    except ConfigError as invalid:
        raise Failure(str(invalid)) from invalid
