"""A modern request repeats parts of its body in HTTP headers.

A proxy may have acted on those headers, so they must agree with the body.
"""

import base64
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from mcpd.protocol.messages import HEADER_MISMATCH, Fields, Json, Message, RpcError, get
from mcpd.protocol.revisions import CAPABILITIES_KEY, VERSION_KEY

Headers = Mapping[str, str]  # The names are in lower case.

NAMED_BY = {"tools/call": "name", "prompts/get": "name", "resources/read": "uri"}
NAMED_BY |= dict.fromkeys(("tasks/get", "tasks/update", "tasks/cancel"), "taskId")


class Mirror(NamedTuple):
    """A mirror is an argument that a tool's schema wants repeated in a header."""

    header: str
    path: tuple[str, ...]

    def value_in(self, arguments: object) -> object:
        for key in self.path:
            arguments = arguments.get(key) if isinstance(arguments, dict) else None
        return arguments


def check_envelope(message: Message, meta: Fields, headers: Headers) -> None:
    """Raise RpcError if a header differs from the body. The router reports a missing `_meta`."""
    version = get(meta, VERSION_KEY, str)
    if version is None or CAPABILITIES_KEY not in meta:
        return
    _compare("mcp-protocol-version", headers.get("mcp-protocol-version"), version)
    _compare("mcp-method", headers.get("mcp-method"), message.method)
    name = get(message.params, NAMED_BY.get(message.method or "", ""), str)
    if name is not None:
        _compare("mcp-name", _decoded(headers, "mcp-name"), name)


def mirrors_of(tool: Fields) -> tuple[Mirror, ...]:
    if b"x-mcp-header" not in bytes(tool["inputSchema"]):
        return ()
    return tuple(_mirrors(get(tool, "inputSchema", Json), ()))


def _mirrors(schema: object, path: tuple[str, ...]) -> Iterator[Mirror]:
    if not isinstance(schema, dict):
        return
    name = schema.get("x-mcp-header")
    if path and isinstance(name, str):
        yield Mirror(f"mcp-param-{name.lower()}", path)
    properties = schema.get("properties")
    if isinstance(properties, dict):
        for key, inner in properties.items():
            yield from _mirrors(inner, (*path, key))


def check_arguments(mirrors: tuple[Mirror, ...], params: Fields, headers: Headers) -> None:
    """Raise RpcError if a header differs from the argument that it repeats."""
    arguments = get(params, "arguments", Json)
    for mirror in mirrors:
        header = mirror.header
        value = mirror.value_in(arguments)
        sent: object = _decoded(headers, header)
        if isinstance(value, bool):
            value = str(value).lower()
        elif isinstance(value, int | float) and isinstance(sent, str):
            sent = _number(sent)
        _compare(header, sent, value)


def _number(text: str) -> object:
    try:
        return float(text)
    except ValueError:
        return text


def _decoded(headers: Headers, name: str) -> str | None:
    value = headers.get(name)
    if value is None or not (value.startswith("=?base64?") and value.endswith("?=")):
        return value
    try:
        return base64.b64decode(value[9:-2], validate=True).decode()
    except ValueError:
        raise RpcError(HEADER_MISMATCH, f"the header {name} is not valid base64") from None


def _compare(name: str, sent: object, body: object) -> None:
    if sent != body:
        how = "is missing" if sent is None else "does not match the body"
        raise RpcError(HEADER_MISMATCH, f"the header {name} {how}")
