"""This module makes a listed tool, prompt or resource acceptable to strict clients.

The official clients reject a whole list for one bad field. In a merged list, that would hide every
other unit too. So each item gets the mildest of these cures that works:

1. A mistake whose meaning is plain is corrected, such as a null for an absent field.
2. A field that the item works without is left out.
3. The item is left out.
"""

import itertools
from typing import Annotated, Any, Literal, NamedTuple

import msgspec
from msgspec import Meta, Raw

from mcpd.protocol import output_schemas
from mcpd.protocol.messages import Fields, Json, encode, get, pack, raw

ItemKind = Literal["tool", "prompt", "resource", "template"]

_NULL = raw(None)
_EMPTY_LIST = raw([])  # PHP and Lua write an empty object like this.
_BOOLEANS = {b'"true"': raw(True), b'"false"': raw(False)}
_MAX_DEPTH = 150  # The Python client refuses a message that is nested 200 deep.
_parse_exactly = msgspec.json.Decoder(float_hook=Raw).decode


class _NamedShape(msgspec.Struct, kw_only=True):
    name: str
    description: str = ""


class _SchemaShape(msgspec.Struct):
    type: Literal["object"]
    properties: dict[str, Fields | bool] = {}
    required: list[str] = []


class _ToolShape(_NamedShape, rename="camel"):
    input_schema: _SchemaShape


class _PromptShape(_NamedShape):
    arguments: list[_NamedShape] = []


class _ResourceShape(_NamedShape):
    uri: str


class _TemplateShape(_NamedShape, rename="camel"):
    uri_template: str


class _IconShape(msgspec.Struct, rename="camel"):
    src: str
    mime_type: str = ""
    sizes: list[str] = []
    theme: Literal["light", "dark"] = "light"


# An item is useless without these shapes.
SHAPES: dict[str, type[_NamedShape]] = {
    "tool": _ToolShape,
    "prompt": _PromptShape,
    "resource": _ResourceShape,
    "template": _TemplateShape,
}

# These tables give the type of each optional field. A nested table stands for an object.
_DAY = (
    r"(?:(?:0[1-9]|1[0-2])-(?:0[1-9]|1\d|2[0-8])"
    r"|(?:0[13-9]|1[0-2])-(?:29|30)|(?:0[13578]|1[02])-31)"
)
_MINUTE = r"(?:[01]\d|2[0-3]):[0-5]\d"
_TIME = rf"(?a)^\d{{4}}-{_DAY}T{_MINUTE}:[0-5]\d(?:\.\d+)?(?:Z|[+-]{_MINUTE})\Z"
_HINTS = "readOnlyHint", "destructiveHint", "idempotentHint", "openWorldHint"
_COMMON: Json = {"title": str, "icons": list[_IconShape], "_meta": Fields}
_READABLE: Json = _COMMON | {
    "mimeType": str,
    "size": Annotated[int, Meta(ge=-(2**53), le=2**53)],
    "annotations": {
        "audience": list[Literal["user", "assistant"]],
        "priority": Annotated[float, Meta(ge=0, le=1)],
        "lastModified": Annotated[str, Meta(pattern=_TIME)],
    },
}
_TOOL: Json = _COMMON | {
    "annotations": {"title": str} | dict.fromkeys(_HINTS, bool),
    "execution": {"taskSupport": Literal["required", "optional", "forbidden"]},
}
_OPTIONAL = {"tool": _TOOL, "prompt": _COMMON, "resource": _READABLE, "template": _READABLE}
_ARGUMENT: Json = {"title": str, "required": bool}
_SCHEMA: Json = {"$schema": str, "required": list[Raw]}


class MendedItem(NamedTuple):
    fields: Fields
    left_out: list[str]  # Each names a field, and says what was wrong with it.


def mend(kind: str, entry: Raw | bytes) -> MendedItem:
    """Raises msgspec.DecodeError or RecursionError if the whole item must be left out."""
    # It is encoded again, so that a repeated key cannot show a client text that the pins missed.
    parsed = _parse_exactly(entry)
    if _depth(parsed) > _MAX_DEPTH:
        raise msgspec.ValidationError("it is nested too deeply")
    encoded = encode(parsed)
    msgspec.json.decode(encoded)  # This refuses a number that is out of range.
    left_out: list[str] = []
    item = _pruned(msgspec.json.decode(encoded, type=Fields), _OPTIONAL[kind], "", left_out)
    if kind == "tool":
        item["inputSchema"] = _input_schema(get(item, "inputSchema", Fields) or {}, left_out)
        _mend_output_schema(item, left_out)
    elif kind == "prompt":
        arguments = get(item, "arguments", list[Fields])
        if arguments:
            pruned = [_pruned(each, _ARGUMENT, "arguments.", left_out) for each in arguments]
            item["arguments"] = raw(pruned)
    encoded = encode(item)
    msgspec.json.decode(encoded, type=SHAPES[kind])
    return MendedItem(msgspec.json.decode(encoded, type=Fields), left_out)


def _depth(value: object) -> int:
    depth = 0
    level = [value]
    while level:
        depth += 1
        objects = [each.values() for each in level if isinstance(each, dict)]
        arrays = [each for each in level if isinstance(each, list)]
        level = list(itertools.chain(*objects, *arrays))
    return depth


def _pruned(fields: Fields, types: Json, path: str, left_out: list[str]) -> Fields:
    """Return the fields without nulls, and without those that have another type than `types`."""
    kept = {key: value for key, value in fields.items() if value != _NULL}
    for key, expected in types.items():
        if key not in kept:
            continue
        if expected is bool:
            kept[key] = _BOOLEANS.get(bytes(kept[key]), kept[key])
        is_table = isinstance(expected, dict)
        value: Any = get(kept, key, Fields if is_table else expected)
        if value is None:
            if kept.pop(key) != _EMPTY_LIST:
                left_out.append(f"{path}{key}, which is not valid")
        elif is_table:
            kept[key] = raw(_pruned(value, expected, f"{path}{key}.", left_out))
    return kept


def _input_schema(offered: Fields, left_out: list[str]) -> Raw:
    schema = pack(type="object") | _pruned(offered, _SCHEMA, "inputSchema.", left_out)
    if "object" in (get(schema, "type", list[str]) or ()):  # Arguments are always an object.
        schema["type"] = raw("object")
    if schema.get("properties") == _EMPTY_LIST:
        schema["properties"] = raw({})
    properties = get(schema, "properties", Fields) or {}
    empty = {name: raw({}) for name, each in properties.items() if each == _EMPTY_LIST}
    if empty:
        schema["properties"] = raw(properties | empty)
    return raw(schema)


def _mend_output_schema(tool: Fields, left_out: list[str]) -> None:
    if "outputSchema" not in tool:
        return
    schema = get(tool, "outputSchema", Fields)
    if schema is not None:
        # The TypeScript client would check one tool's results by another's schema of that id.
        schema.pop("$id", None)
        tool["outputSchema"] = raw(schema)
    fault = output_schemas.find_fault(bytes(tool["outputSchema"]))
    if fault:
        del tool["outputSchema"]
        left_out.append(f"outputSchema, which {fault}")
