"""This module makes the headers that repeat parts of a modern request. It does no I/O."""

import base64
from collections.abc import Callable

from mcpd.config.remote import HEADER_NAME
from mcpd.protocol import parsing
from mcpd.protocol.headers import NAMED_BY, Mirror, mirrors_of
from mcpd.protocol.messages import Fields, Json, Message, RpcError, encode, get, pack
from mcpd.protocol.revisions import MODERN

_MARK = "x-mcp-header"


class Mirrors:
    """This remembers which arguments each of a server's tools wants repeated in headers."""

    def __init__(self, note: Callable[[str], None] = lambda text: None) -> None:
        self._of_tool: dict[str | None, tuple[Mirror, ...]] = {}
        self._note = note

    def learn(self, line: bytes) -> bytes:
        """Read a reply to tools/list, and return it without the tools that cannot be called."""
        try:
            reply = parsing.from_server(line)
        except RpcError:
            return line
        tools = get(reply.result, "tools", list[Fields]) or []
        valid = list(filter(self._learn, tools))
        if reply.result is None or len(valid) == len(tools):
            return line
        return encode(Message(reply.id, result=reply.result | pack(tools=valid)))

    def _learn(self, tool: Fields) -> bool:
        name = get(tool, "name", str)
        self._of_tool.pop(name, None)
        if _MARK.encode() not in bytes(tool.get("inputSchema", b"")):
            return True
        try:
            mirrors = mirrors_of(tool)
            is_valid = _are_valid(mirrors, get(tool, "inputSchema", Json))
        except RecursionError:
            is_valid = False
        if is_valid:
            self._of_tool[name] = mirrors
        else:
            self._note(f"left out the tool {name!r}: its {_MARK} breaks the protocol's rules")
        return is_valid

    def headers(self, request: Message) -> dict[str, str]:
        method = request.method or ""
        values: dict[str, object] = {"mcp-protocol-version": MODERN, "mcp-method": method}
        name = get(request.params, NAMED_BY.get(method, ""), str)
        values["mcp-name"] = name
        mirrors = self._of_tool.get(name)
        if method == "tools/call" and mirrors:
            arguments = get(request.params, "arguments", Json)
            values |= {mirror.header: mirror.value_in(arguments) for mirror in mirrors}
        return {
            key: _header_value(v) for key, v in values.items() if isinstance(v, str | int | float)
        }


def _are_valid(mirrors: tuple[Mirror, ...], schema: Json | None) -> bool:
    def kind_at(path: tuple[str, ...]) -> object:
        inner = schema or {}
        for key in path:
            inner = inner["properties"][key]
        return inner.get("type")

    return _marks_in(schema) == len({mirror.header for mirror in mirrors}) and all(
        HEADER_NAME.fullmatch(header.removeprefix("mcp-param-"))
        and kind_at(path) in ("string", "integer", "boolean")
        for header, path in mirrors
    )


def _marks_in(value: object) -> int:
    if isinstance(value, list):
        return sum(map(_marks_in, value))
    if not isinstance(value, dict):
        return 0
    count = sum(map(_marks_in, value.values()))
    if isinstance(value.get(_MARK), str):
        count += 1
    return count


def _header_value(value: str | float) -> str:
    text = value if isinstance(value, str) else encode(value).decode()
    looks_encoded = text.startswith("=?base64?") and text.endswith("?=")
    if text.isascii() and text.isprintable() and text == text.strip() and not looks_encoded:
        return text
    return f"=?base64?{base64.b64encode(text.encode()).decode()}?="
