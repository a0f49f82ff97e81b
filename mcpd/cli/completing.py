"""completion, and the names that it offers."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import click

from mcpd.base import address
from mcpd.base.paths import Paths
from mcpd.cli.common import Failure, say

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

Names = Callable[[Paths, dict[str, Any]], Iterable[str]]  # given the words typed so far

_PATIENCE = 1
# A shell puts a completion on the command line unquoted, and a server chooses its tools' names.
_HARMLESS = re.compile(r"\w[\w.-]*", re.ASCII)


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def completion(shell: str) -> None:
    """Print a script that completes commands and names in a shell."""
    from click.shell_completion import get_completion_class

    completer = get_completion_class(shell)
    assert completer
    root = click.get_current_context().find_root().command
    say(completer(root, {}, "mcpd", "_MCPD_COMPLETE").source())


def _units(paths: Paths, typed: dict[str, Any]) -> Iterable[str]:
    return (file.stem for file in paths.units.glob("*.toml"))


def _profiles(paths: Paths, typed: dict[str, Any]) -> Iterable[str]:
    import tomllib

    return map(str, tomllib.loads(paths.settings.read_text("utf-8-sig")).get("profiles", ()))


def _tools(paths: Paths, typed: dict[str, Any]) -> Iterable[str]:
    """A key press is no reason to start the daemon."""
    from mcpd.manage.daemon_client import mcp_request, ping

    if not ping(paths, _PATIENCE):
        return ()
    view = {"unit": typed.get("unit"), "profile": typed.get("profile")}
    listed = mcp_request(paths, view, typed.get("workspace"), "tools/list")
    return (tool["name"] for tool in listed["tools"])


class _Name(click.types.StringParamType):
    def __init__(self, names: Names) -> None:
        self._names = names

    def shell_complete(
        self, ctx: click.Context, param: click.Parameter, incomplete: str
    ) -> list[CompletionItem]:
        from click.shell_completion import CompletionItem

        home = ctx.params.get("home") or ctx.find_root().params.get("home")
        names = []
        with contextlib.suppress(OSError, ValueError, TypeError, Failure, address.NoDaemonError):
            names = sorted(self._names(Paths.find(address.chosen_home(home)), ctx.params))
        fitting = (name for name in names if name.startswith(incomplete))
        return list(map(CompletionItem, filter(_HARMLESS.fullmatch, fitting)))


_BY_PARAMETER = {
    **dict.fromkeys(["unit", "names"], _Name(_units)),
    **dict.fromkeys(["profile", "profiles"], _Name(_profiles)),
    **dict.fromkeys(["home", "workspace", "read", "write"], click.Path(readable=False)),
    "tool": _Name(_tools),
}


def attach(command: click.Command) -> None:
    """A parameter's name says what completes it. None of these types refuses any value."""
    for parameter in command.params:
        if parameter.type is click.STRING:
            parameter.type = _BY_PARAMETER.get(parameter.name or "", click.STRING)
