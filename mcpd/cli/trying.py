"""tools and call: be a host, from the shell."""

import collections
import json
import sys

import click

from mcpd.base.errors import Code
from mcpd.base.paths import Paths
from mcpd.base.text import one_line
from mcpd.cli import common
from mcpd.cli.common import Failure, Json, say, say_json, tell, with_paths
from mcpd.manage.daemon_client import mcp_request

_FORM = """mcpd call UNIT__TOOL '{"key": "value"}'"""
_TOOL_LIMITS = {"Windsurf": 100, "VS Code": 128}
_BYTES_PER_TOKEN = 4  # a rule of thumb: each model counts in its own way


@click.command()
@click.argument("unit", required=False)
@common.profile_option
@common.workspace_option
@common.json_option
@with_paths
def tools(
    paths: Paths, unit: str | None, profile: str | None, workspace: str | None, as_json: bool
) -> None:
    """List the tools that a host would see, and what they cost in context.

    With UNIT, list only its tools, under their own names.
    """
    view = {"unit": unit, "profile": profile}
    listed = mcp_request(paths, view, workspace, "tools/list")
    if as_json:
        say_json(listed["tools"])
    elif listed["tools"]:
        rows = [(tool["name"], tool.get("description", "")) for tool in listed["tools"]]
        common.say_table(("TOOL", "DESCRIPTION"), rows)
        instructions = mcp_request(paths, view, workspace, "server/discover").get("instructions")
        _show_costs(listed["tools"], instructions, unit)
        _warn_of_limits(len(rows), profile)
    else:
        say("No tools.")
    for name, why in listed.get("_meta", {}).get("mcpd/unlisted", {}).items():
        tell(f"{name} is not listed: {why}", err=True)


def _show_costs(listed: list[Json], instructions: str | None, unit: str | None) -> None:
    counts, sizes = collections.Counter[str](), collections.Counter[str]()
    for tool in listed:
        prefix, is_merged, _ = tool["name"].partition("__")
        owner = unit or (prefix if is_merged else "(search mode)")
        counts[owner] += 1
        sizes[owner] += _size(
            {key: tool[key] for key in ("name", "description", "inputSchema") if key in tool}
        )
    if instructions:
        sizes["(instructions)"] = _size(instructions)
    rows = [(owner, counts[owner] or "", size) for owner, size in sizes.most_common()]
    if len(rows) > 1:
        rows.append(("(total)", len(listed), sizes.total()))
    say("")
    common.say_table(
        ("UNIT", "TOOLS", "CONTEXT"),
        [(owner, count, f"about {_tokens(size):,} tokens") for owner, count, size in rows],
    )


def _size(value: object) -> int:
    text = json.dumps(value, separators=(",", ":"), ensure_ascii=False)
    return len(text.encode(errors="replace"))


def _tokens(size: int) -> int:
    """To two figures, since it is only an estimate."""
    return int(float(f"{size / _BYTES_PER_TOKEN:.2g}"))


def _warn_of_limits(count: int, profile: str | None) -> None:
    exceeded = [f"{host} ({limit})" for host, limit in _TOOL_LIMITS.items() if count > limit]
    if not exceeded:
        return
    where = f"[profiles.{profile}]" if profile else "a profile for that host"
    say(f"\nWarning: {count:,} tools are too many for {' and '.join(exceeded)}.", err=True)
    say(f"  fix: in mcpd.toml, give {where} fewer tools,", err=True)
    say('       or set mode = "search" in it', err=True)


@click.command()
@click.argument("tool")
@click.argument("arguments", metavar="[JSON]", default="{}")
@click.option("--unit", metavar="NAME", help="Call this unit's tool by its own name.")
@common.profile_option
@common.workspace_option
@common.json_option
@with_paths
def call(
    paths: Paths,
    tool: str,
    arguments: str,
    unit: str | None,
    profile: str | None,
    workspace: str | None,
    as_json: bool,
) -> None:
    """Call TOOL with a JSON object of arguments (- reads them from stdin).

    \b
    Example:
      mcpd call time__get_current_time '{"timezone": "UTC"}'
    """
    try:
        parsed = json.loads(sys.stdin.read() if arguments == "-" else arguments)
    except (ValueError, RecursionError) as error:
        raise Failure(f"the arguments are not JSON: {error}\n  fix: write {_FORM}") from error
    if not isinstance(parsed, dict):
        raise Failure(f"the arguments must be an object\n  fix: write {_FORM}")
    view = {"unit": unit, "profile": profile}
    try:
        result = mcp_request(paths, view, workspace, "tools/call", name=tool, arguments=parsed)
    except Failure as failure:
        # With --unit, the server gets names that it does not list, and answers in its own words.
        if unit is None and failure.code is not Code.UNKNOWN_TOOL:
            raise
        names = [
            each["name"] for each in mcp_request(paths, view, workspace, "tools/list")["tools"]
        ]
        if tool in names:
            raise
        raise Failure(f"{failure}; {_nearest(tool, names)}") from failure
    if as_json:
        say_json(result)
    else:
        _show(result)
    if result.get("isError"):
        raise SystemExit(1)


def _nearest(tool: str, names: list[str]) -> str:
    import difflib

    unprefixed = [name for name in names if name.endswith(f"__{tool}")]
    near = unprefixed or difflib.get_close_matches(tool, names, 1, cutoff=0.8)
    return f'did you mean "{one_line(near[0])}"?' if near else "`mcpd tools` lists them"


def _show(result: Json) -> None:
    for block in result.get("content") or ():
        match block:
            case {"text": str(text)} | {"resource": {"text": str(text)}}:
                say(text.replace("\r\n", "\n"))
            case {"uri": uri} | {"resource": {"uri": uri}}:
                say(f"[resource {uri}]")
            case {"type": kind}:
                say(f"[{kind}: {block.get('mimeType')}; --json has its data]")
    if not result.get("content") and "structuredContent" in result:
        say_json(result["structuredContent"])
