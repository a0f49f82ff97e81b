"""The options that several commands share."""

import functools
from collections.abc import Callable

import click

from mcpd.base import address
from mcpd.base.paths import Paths

home_option = click.option(
    "--home", metavar="DIR", help="Keep all of mcpd's files here (or set MCPD_HOME)."
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
profile_option = click.option("--profile", metavar="NAME", help="Use the units of this profile.")
registry_option = click.option(
    "--registry",
    metavar="URL",
    envvar="MCPD_REGISTRY",
    help="Use this MCP Registry in place of the official one (or set MCPD_REGISTRY).",
)
workspace_option = click.option(
    "--workspace", metavar="DIR", help="The project folder, for units that use ${workspace}."
)


def chosen_home(option: str | None) -> str | None:
    """The user may write `--home` before the command's name or after it."""
    return address.chosen_home(option or click.get_current_context().find_root().params["home"])


def with_paths(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command `--home`, and pass it the paths of that home as its first argument."""

    @home_option
    @functools.wraps(command)
    def wrapper(home: str | None, **options: object) -> None:
        paths = Paths.find(chosen_home(home))
        paths.remember_shell()
        command(paths, **options)

    return wrapper
