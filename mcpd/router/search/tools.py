"""The three tools that a profile in search mode lists in place of its units' own."""

from collections.abc import Sequence
from typing import Annotated

from msgspec import Meta, Raw, Struct

from mcpd.protocol.messages import Fields, Json, raw

SEARCH = "search_tools"
DESCRIBE = "describe_tool"
CALL = "call_tool"
MAX_QUERY = 300
MAX_RESULTS = 50


class SearchArguments(Struct, forbid_unknown_fields=True):
    query: Annotated[str, Meta(max_length=MAX_QUERY)]
    limit: Annotated[int, Meta(ge=1, le=MAX_RESULTS)] = 10


class DescribeArguments(Struct, forbid_unknown_fields=True):
    name: str


# An unknown key is probably a misplaced argument, and the tool must not run without it.
class CallArguments(Struct, forbid_unknown_fields=True):
    name: str
    arguments: Fields = {}


def page(units: Sequence[str]) -> Raw:
    """Return the list. It has no server's words, so it stays the same when their tools change."""
    name = {"type": "string", "description": f"As {SEARCH} gave it"}
    only_reads = {"annotations": {"readOnlyHint": True, "openWorldHint": False}}
    search = _tool(
        SEARCH,
        f"Find a tool among those of these servers: {', '.join(units) or 'none'}."
        " It matches words, not meanings, so use those that the tool's own description would,"
        " and the server's name if you know it. If nothing fits, try other words.",
        query={"type": "string", "maxLength": MAX_QUERY},
        limit={"type": "integer", "minimum": 1, "maximum": MAX_RESULTS},
    )
    describe = _tool(DESCRIBE, "Get a tool's whole description and input schema.", name=name)
    call = _tool(
        CALL,
        f"Call a tool, with arguments that fit the schema from {DESCRIBE}.",
        name=name,
        arguments={"type": "object", "additionalProperties": True},
    )
    return raw([search | only_reads, describe | only_reads, call])


def _tool(name: str, description: str, /, **properties: Json) -> Json:
    """The first property is required."""
    schema = {"type": "object", "properties": properties, "required": list(properties)[:1]}
    return {"name": name, "description": description, "inputSchema": schema}
