"""This module rewrites what a server said, so that a client of another revision can parse it.

Each function changes its fields in place, and touches only what that client would reject. The
arguments `client` and `server` are their revisions.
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


def stamp_result(result: Fields, method: str, client: str) -> None:
    """Add what a modern client requires of any result, or remove it for a legacy one."""
    if client == MODERN:
        if result.setdefault("resultType", COMPLETE) == COMPLETE and method in _CACHEABLE:
            result.update(_UNCACHED | result)
    elif result.pop("resultType", None) and method in _CACHEABLE:
        for hint in _UNCACHED:
            result.pop(hint, None)


def downgrade_result(result: Fields, method: str, client: str) -> None:
    if "structuredContent" in result and client != MODERN:
        _downgrade_structure(result, client)
    if client >= WITH_LINKS:
        return
    blocks = get(result, "content", list[Fields])
    if blocks:
        result["content"] = raw([_block(block, client) for block in blocks])
    elif method == "prompts/get":
        turns = get(result, "messages", list[Fields])
        if turns:
            result["messages"] = raw([each for turn in turns for each in _turns(turn, client)])


def _downgrade_structure(result: Fields, client: str) -> None:
    is_object = memoryview(result["structuredContent"])[0] == ord("{")
    if is_object and client >= WITH_STRUCTURE:
        return
    structure = result["structuredContent"] if is_object else result.pop("structuredContent")
    blocks = get(result, "content", list[Fields]) or []
    if not any(get(block, "type", str) == "text" for block in blocks):
        result["content"] = raw([*blocks, text_block(bytes(structure).decode())])


def _block(block: Fields, client: str) -> Fields | Json:
    match get(block, "type", str):
        case "resource_link" if client < WITH_LINKS:
            label = get(block, "description", str) or get(block, "name", str)
            return text_block(f"Resource {get(block, 'uri', str)}: {label}")
        case "audio" if client < WITH_AUDIO:
            return text_block(f"[{get(block, 'mimeType', str)} audio that this client cannot take]")
    return block


def _turns(turn: Fields, client: str) -> list[Fields]:
    """Split a message of a prompt or sampling request into messages of one block each."""
    one = get(turn, "content", Fields)
    blocks = [one] if one else get(turn, "content", list[Fields]) or []
    return [turn | {"content": raw(_block(block, client))} for block in blocks]


def downgrade_tool(tool: Fields, client: str) -> None:
    if client != LAST_LEGACY:
        tool.pop("execution", None)  # mcpd runs the task itself for a client that cannot.
    if client == MODERN:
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


def translate_error(error: Fields, method: str, server: str, client: str) -> None:
    code = get(error, "code", int)
    is_missing_resource = method == "resources/read" and code == messages.INVALID_PARAMS
    if code is None or code in (messages.UNSUPPORTED_VERSION, messages.HEADER_MISMATCH):
        code = messages.INTERNAL_ERROR  # These two concern only mcpd and the server.
    elif client == MODERN and code == messages.RESOURCE_NOT_FOUND:
        code = messages.INVALID_PARAMS
    elif client != MODERN and server == MODERN and is_missing_resource:
        code = messages.RESOURCE_NOT_FOUND
    error["code"] = raw(code)
    if get(error, "message", str) is None:
        error["message"] = raw("the server gave no reason")


class UntranslatableError(McpdError):
    """The client's revision has no way to ask this."""


def translate_question(method: str, params: Fields, client: str) -> None:
    params.pop("task", None)  # mcpd never declares that clients run tasks.
    if method == SAMPLE and client < LAST_LEGACY:
        turns = get(params, "messages", list[Fields]) or []
        params["messages"] = raw([each for turn in turns for each in _turns(turn, client)])
    elif method == ELICIT and get(params, "mode", str) == "url":
        if client == MODERN:
            params.pop("elicitationId", None)
        else:
            params.setdefault("elicitationId", raw(secrets.token_urlsafe(12)))
    elif method == ELICIT and client < LAST_LEGACY:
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
    """Rewrite a client's answer to a question from an older server."""
    if method != SAMPLE or server >= LAST_LEGACY:
        return
    turns = _turns(answer, server)
    if len(turns) == 1:
        answer["content"] = turns[0]["content"]
    elif turns:
        texts = [get(get(turn, "content", Fields), "text", str) for turn in turns]
        answer["content"] = raw(text_block("\n".join(filter(None, texts))))
