"""Rewrites what a server said so that a host of another revision can parse it.

Each function changes its fields in place, and touches only what that host would reject.
"""

import secrets
from typing import Any

from mcpd.base.errors import McpdError
from mcpd.protocol import messages
from mcpd.protocol.capabilities import ELICIT, SAMPLE
from mcpd.protocol.messages import Fields, Json, get, raw, text_block
from mcpd.protocol.revisions import (
    LAST_LEGACY,
    MODERN,
    WITH_AUDIO,
    WITH_LINKS,
    WITH_STRUCTURE,
)

COMPLETE = raw("complete")
_BOOLEAN_SCHEMAS = {b"true": raw({}), b"false": raw({"not": {}})}
_UNCACHED = {"ttlMs": raw(0), "cacheScope": raw("private")}
_CACHEABLE = frozenset(
    (
        *("server/discover", "tools/list", "prompts/list"),
        *("resources/list", "resources/templates/list", "resources/read"),
    )
)


def stamp_result(result: Fields, method: str, host: str) -> None:
    """Add what a modern host requires of any result, or remove it for a legacy one."""
    if host == MODERN:
        if result.setdefault("resultType", COMPLETE) == COMPLETE and method in _CACHEABLE:
            result.update(_UNCACHED | result)
    elif result.pop("resultType", None) and method in _CACHEABLE:
        for hint in _UNCACHED:
            result.pop(hint, None)


def downgrade_result(result: Fields, method: str, host: str) -> None:
    if "structuredContent" in result and host != MODERN:
        _downgrade_structure(result, host)
    if host >= WITH_LINKS:
        return
    if blocks := get(result, "content", list[Fields]):
        result["content"] = raw([_block(block, host) for block in blocks])
    elif method == "prompts/get" and (turns := get(result, "messages", list[Fields])):
        result["messages"] = raw([each for turn in turns for each in _turns(turn, host)])


def _downgrade_structure(result: Fields, host: str) -> None:
    is_object = memoryview(result["structuredContent"])[0] == ord("{")
    if is_object and host >= WITH_STRUCTURE:
        return
    structure = result["structuredContent"] if is_object else result.pop("structuredContent")
    blocks = get(result, "content", list[Fields]) or []
    if not any(get(block, "type", str) == "text" for block in blocks):
        result["content"] = raw([*blocks, text_block(bytes(structure).decode())])


def _block(block: Fields, host: str) -> Fields | Json:
    match get(block, "type", str):
        case "resource_link" if host < WITH_LINKS:
            label = get(block, "description", str) or get(block, "name", str)
            return text_block(f"Resource {get(block, 'uri', str)}: {label}")
        case "audio" if host < WITH_AUDIO:
            return text_block(f"[{get(block, 'mimeType', str)} audio that this host cannot take]")
    return block


def _turns(turn: Fields, host: str) -> list[Fields]:
    """A message of a prompt or sampling request, as messages of one block each."""
    one = get(turn, "content", Fields)
    blocks = [one] if one else get(turn, "content", list[Fields]) or []
    return [turn | {"content": raw(_block(block, host))} for block in blocks]


def downgrade_tool(tool: Fields, host: str) -> None:
    if host != LAST_LEGACY:
        tool.pop("execution", None)  # mcpd runs the task itself for a host that cannot
    if host == MODERN:
        return
    for key in "inputSchema", "outputSchema":
        schema = get(tool, key, Fields)
        if schema is None or get(schema, "type", str) != "object":
            tool.pop(key, None)
            continue
        properties = get(schema, "properties", Fields) or {}
        plain = {name: _BOOLEAN_SCHEMAS.get(bytes(each), each) for name, each in properties.items()}
        if plain != properties:
            tool[key] = raw(schema | {"properties": raw(plain)})


def translate_error(error: Fields, method: str, server: str, host: str) -> None:
    code = get(error, "code", int)
    if code is None or code in (messages.UNSUPPORTED_VERSION, messages.HEADER_MISMATCH):
        code = messages.INTERNAL_ERROR  # those two are about mcpd's hop, not the host's
    elif host == MODERN and code == messages.RESOURCE_NOT_FOUND:
        code = messages.INVALID_PARAMS
    elif host != server == MODERN and (code, method) == (messages.INVALID_PARAMS, "resources/read"):
        code = messages.RESOURCE_NOT_FOUND
    error["code"] = raw(code)
    if get(error, "message", str) is None:
        error["message"] = raw("the server gave no reason")


class UntranslatableError(McpdError):
    """The host's revision has no way to ask this."""


def translate_question(method: str, params: Fields, host: str) -> None:
    params.pop("task", None)  # mcpd never declares that hosts run tasks
    if method == SAMPLE and host < LAST_LEGACY:
        turns = get(params, "messages", list[Fields]) or []
        params["messages"] = raw([each for turn in turns for each in _turns(turn, host)])
    elif method == ELICIT and get(params, "mode", str) == "url":
        if host == MODERN:
            params.pop("elicitationId", None)
        else:
            params.setdefault("elicitationId", raw(secrets.token_urlsafe(12)))
    elif method == ELICIT and host < LAST_LEGACY:
        params.pop("mode", None)
        schema = get(params, "requestedSchema", Fields) or {}
        fields = get(schema, "properties", dict[str, Json]) or {}
        schema["properties"] = raw({name: _form_field(field) for name, field in fields.items()})
        params["requestedSchema"] = raw(schema)


def _form_field(field: Json) -> Json:
    if field.get("type") == "array":
        raise UntranslatableError("its revision has no multiple choice")
    options: Any = field.pop("oneOf", None)
    if isinstance(options, list) and all(isinstance(option, dict) for option in options):
        field["enum"] = [option.get("const") for option in options]
        field["enumNames"] = [option.get("title", option.get("const")) for option in options]
    return field


def downgrade_answer(method: str, answer: Fields, server: str) -> None:
    """The other way: a host's answer to a question from an older server."""
    if method == SAMPLE and server < LAST_LEGACY and (turns := _turns(answer, server)):
        texts = [get(get(turn, "content", Fields), "text", str) for turn in turns]
        joined = raw(text_block("\n".join(filter(None, texts))))
        answer["content"] = joined if len(turns) > 1 else turns[0]["content"]
