"""`mcpd call`."""

import json
import sys

import click

from mcpd.base.errors import Code, McpdError
from mcpd.base.paths import Paths
from mcpd.base.text import one_line
from mcpd.cli.options import (
    json_option,
    profile_option,
    with_paths,
    workspace_option,
)
from mcpd.cli.output.printing import say, say_json
from mcpd.manage.daemon_client import (
    Json,
    mcp_request,
)

_ARGUMENTS_FIX = """write mcpd call UNIT__TOOL '{"key": "value"}'"""


@click.command()
@click.argument("tool")
@click.argument("arguments", metavar="[JSON]", default="{}")
@click.option("--unit", metavar="NAME", help="Call this unit's tool by its own name.")
@profile_option
@workspace_option
@json_option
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
    """Call TOOL with a JSON object of arguments.

    If JSON is -, the arguments are read from stdin.

    \b
    Example:
      mcpd call time__get_current_time '{"timezone": "UTC"}'
    """
    parsed = _parse_arguments(arguments)
    view = {"unit": unit, "profile": profile}
    try:
        result = mcp_request(paths, view, workspace, "tools/call", name=tool, arguments=parsed)
    except McpdError as error:
        # With --unit, an unknown name goes to the server, whose error has no code of ours.
        may_be_unknown = error.code is Code.UNKNOWN_TOOL or (unit and error.code is Code.FAILED)
        if not may_be_unknown:
            raise
        listed = mcp_request(paths, view, workspace, "tools/list")
        names = [each["name"] for each in listed["tools"]]
        if tool in names:
            raise
        raise McpdError(f"{error.cause}; {_suggestion(tool, names)}") from error
    if as_json:
        say_json(result)
    else:
        _show(result)
    if result.get("isError"):
        raise SystemExit(1)


def _parse_arguments(text: str) -> Json:
    try:
        parsed = json.loads(sys.stdin.read() if text == "-" else text)
    except (ValueError, RecursionError) as error:
        raise McpdError(f"the arguments are not JSON: {error}", _ARGUMENTS_FIX) from error
    if not isinstance(parsed, dict):
        raise McpdError("the arguments must be an object", _ARGUMENTS_FIX)
    return parsed


def _suggestion(tool: str, names: list[str]) -> str:
    import difflib

    with_prefix = [name for name in names if name.endswith(f"__{tool}")]
    similar = with_prefix or difflib.get_close_matches(tool, names, 1, cutoff=0.8)
    return f'did you mean "{one_line(similar[0])}"?' if similar else "`mcpd tools` lists them"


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
