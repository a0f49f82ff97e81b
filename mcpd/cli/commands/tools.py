"""`mcpd tools`."""

import collections
import json

import click

from mcpd.base.paths import Paths
from mcpd.cli.options import (
    json_option,
    profile_option,
    with_paths,
    workspace_option,
)
from mcpd.cli.output.printing import say, say_json, say_table, tell
from mcpd.manage.daemon_client import (
    Json,
    mcp_request,
)

_TOOL_LIMITS = {"Windsurf": 100, "VS Code": 128}
_BYTES_PER_TOKEN = 4  # an estimate, because each model counts tokens in its own way
_KEYS_SENT_TO_MODEL = ("name", "description", "inputSchema")


@click.command()
@click.argument("unit", required=False)
@profile_option
@workspace_option
@json_option
@with_paths
def tools(
    paths: Paths, unit: str | None, profile: str | None, workspace: str | None, as_json: bool
) -> None:
    """List the tools that a client sees, and their cost in tokens.

    With UNIT, it lists only that unit's tools, under their own names.

    \b
    Examples:
      mcpd tools
      mcpd tools github --json  # with their schemas
    """
    view = {"unit": unit, "profile": profile}
    listed = mcp_request(paths, view, workspace, "tools/list")
    if as_json:
        say_json(listed["tools"])
    elif listed["tools"]:
        rows = [(tool["name"], tool.get("description", "")) for tool in listed["tools"]]
        say_table(("TOOL", "DESCRIPTION"), rows)
        instructions = mcp_request(paths, view, workspace, "server/discover").get("instructions")
        _show_costs(listed["tools"], instructions, unit)
        _warn_if_too_many(len(rows), profile)
    else:
        say("No tools.")
    for name, reason in listed.get("_meta", {}).get("mcpd/unlisted", {}).items():
        tell(f"{name} is not listed: {reason}", err=True)


def _show_costs(listed: list[Json], instructions: str | None, unit: str | None) -> None:
    counts = collections.Counter[str]()
    sizes = collections.Counter[str]()
    for tool in listed:
        owner = unit or _owner(tool["name"])
        counts[owner] += 1
        sizes[owner] += _size({key: tool[key] for key in _KEYS_SENT_TO_MODEL if key in tool})
    if instructions:
        sizes["(instructions)"] = _size(instructions)
    rows = [(owner, counts[owner] or "", _tokens(size)) for owner, size in sizes.most_common()]
    if len(rows) > 1:
        rows.append(("(total)", len(listed), _tokens(sizes.total())))
    say("")
    say_table(("UNIT", "TOOLS", "CONTEXT"), rows)


def _owner(tool: str) -> str:
    unit, separator, _ = tool.partition("__")
    return unit if separator else "(search mode)"


def _size(value: object) -> int:
    text = json.dumps(value, separators=(",", ":"), ensure_ascii=False)
    return len(text.encode(errors="replace"))


def _tokens(size: int) -> str:
    """The number is only an estimate, so it is rounded to two significant digits."""
    rounded = float(f"{size / _BYTES_PER_TOKEN:.2g}")
    return f"about {int(rounded):,} tokens"


def _warn_if_too_many(count: int, profile: str | None) -> None:
    clients = [f"{name} ({limit})" for name, limit in _TOOL_LIMITS.items() if count > limit]
    if not clients:
        return
    where = f"[profiles.{profile}]" if profile else "a profile for that client"
    say(f"\nWarning: {count:,} tools are too many for {' and '.join(clients)}.", err=True)
    say(f"  fix: in mcpd.toml, give {where} fewer tools,", err=True)
    say('       or set mode = "search" in it', err=True)
