"""Completes the names of units, profiles and tools when the user presses Tab."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from mcpd.base import address
from mcpd.base.errors import McpdError
from mcpd.base.paths import Paths

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

# It gets the parameters that the user has typed so far.
NameSource = Callable[[Paths, dict[str, Any]], list[str]]

_PING_TIMEOUT = 1  # seconds
# A shell puts a completion on the command line without quotes, and a server names its own tools.
_SAFE_NAME = re.compile(r"\w[\w.-]*", re.ASCII)


def _units(paths: Paths, typed: dict[str, Any]) -> list[str]:
    return [file.stem for file in paths.units.glob("*.toml")]


def _profiles(paths: Paths, typed: dict[str, Any]) -> list[str]:
    from mcpd.config.document import Document

    settings = Document(paths.settings).keys()
    return [str(name) for name in settings.get("profiles", ())]


def _tools(paths: Paths, typed: dict[str, Any]) -> list[str]:
    from mcpd.manage.daemon_client import mcp_request, ping

    if not ping(paths, _PING_TIMEOUT):  # a key press must not start the daemon
        return []
    view = {"unit": typed.get("unit"), "profile": typed.get("profile")}
    listed = mcp_request(paths, view, typed.get("workspace"), "tools/list")
    return [tool["name"] for tool in listed["tools"]]


class _CompletedName(click.types.StringParamType):
    def __init__(self, source: NameSource) -> None:
        self._source = source

    def shell_complete(
        self, ctx: click.Context, param: click.Parameter, incomplete: str
    ) -> list[CompletionItem]:
        from click.shell_completion import CompletionItem

        home = ctx.params.get("home") or ctx.find_root().params.get("home")
        try:
            names = self._source(Paths.find(address.chosen_home(home)), ctx.params)
        except (OSError, ValueError, TypeError, McpdError):
            return []
        return [
            CompletionItem(name)
            for name in sorted(names)
            if name.startswith(incomplete) and _SAFE_NAME.fullmatch(name)
        ]


# A parameter's name decides how it is completed. None of these types refuses any value.
_TYPES = {
    **dict.fromkeys(["unit", "names"], _CompletedName(_units)),
    **dict.fromkeys(["profile", "profiles"], _CompletedName(_profiles)),
    **dict.fromkeys(["home", "workspace", "read", "write"], click.Path(readable=False)),
    "tool": _CompletedName(_tools),
}


def attach(command: click.Command) -> None:
    """Add completion to the parameters of a command and its subcommands."""
    for parameter in command.params:
        if parameter.type is click.STRING:
            parameter.type = _TYPES.get(parameter.name or "", click.STRING)
    if isinstance(command, click.Group):
        for subcommand in command.commands.values():
            attach(subcommand)
