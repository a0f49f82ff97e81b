"""This module decides whether every client can compile a tool's output schema.

The TypeScript client compiles all output schemas with Ajv while it lists, and one failure costs it
the whole list. A tool works without its output schema, so a schema in doubt counts as faulty.
"""

import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

import msgspec

from mcpd.protocol.messages import Json
from mcpd.protocol.patterns import is_portable

_MAX_DEPTH = 100  # Ajv compiles by recursion, which also follows references.
_TYPES = ("string", "number", "integer", "boolean", "null", "object", "array")
_ONE_SCHEMA = (
    *("additionalItems", "additionalProperties", "contains", "propertyNames"),
    *("not", "if", "then", "else"),
)
_SCHEMA_LISTS = "allOf", "anyOf", "oneOf", "prefixItems"
_SCHEMA_MAPS = "properties", "patternProperties", "dependencies"
_NUMBERS = (
    *("maximum", "minimum", "exclusiveMaximum", "exclusiveMinimum", "multipleOf"),
    *("maxLength", "minLength", "maxItems", "minItems", "maxProperties", "minProperties"),
)
_REFUSED = (
    *("id", "$async", "formatMaximum", "formatMinimum"),
    *("formatExclusiveMaximum", "formatExclusiveMinimum"),
)
_KEYWORD_TYPES: dict[str, tuple[type, ...]] = {
    **dict.fromkeys(_NUMBERS, (int, float)),
    **dict.fromkeys((*_SCHEMA_LISTS, "enum", "required"), (list,)),
    **dict.fromkeys(_SCHEMA_MAPS, (dict,)),
    **dict.fromkeys(("$ref", "$schema", "$id", "pattern", "format"), (str,)),
    **dict.fromkeys(("nullable", "uniqueItems"), (bool,)),
    **dict.fromkeys(_REFUSED, ()),
}
# Ajv keeps these names in one table for all tools, where they can collide.
_GLOBAL_NAME = re.compile(rb'"\$(?:id|anchor|dynamicAnchor)":"')
_POINTER = re.compile(r"#(?:/(?:[^/#%]|%[2-7][0-9A-Fa-f])+)*")


def find_fault(encoded: bytes) -> str | None:
    """Return what is wrong with a schema in compact JSON, as a phrase that follows "which"."""
    try:
        root = msgspec.json.decode(encoded, type=Json)
    except msgspec.DecodeError:
        return "is not a schema"
    if _GLOBAL_NAME.search(encoded):
        return "names one of its parts with $id or $anchor"
    seen: set[int] = set()
    pending: list[tuple[object, int]] = [(root, 0)]
    while pending:
        schema, depth = pending.pop()
        if isinstance(schema, bool) or id(schema) in seen:
            continue
        if not isinstance(schema, dict):
            return "has a part that is not a schema"
        if depth > _MAX_DEPTH:
            return "is nested too deeply"
        seen.add(id(schema))
        keyword = _invalid_keyword(schema, root)
        if keyword:
            return f"has a {keyword} that some clients reject"
        pending += [(part, depth + 1) for part in _parts(schema, root)]
    return None


def _invalid_keyword(schema: Json, root: Json) -> str | None:
    for keyword, value in schema.items():
        if keyword in _KEYWORD_TYPES and type(value) not in _KEYWORD_TYPES[keyword]:
            return keyword
    types = schema.get("type", [])
    if not isinstance(types, list):
        types = [types]
    patterns = [schema.get("pattern", ""), *schema.get("patternProperties", ())]
    contradicts_type = schema.get("nullable") is False and "null" in types
    is_valid = {
        "type": all(each in _TYPES for each in types),
        "nullable": "nullable" not in schema or (bool(types) and not contradicts_type),
        "enum": schema.get("enum") != [],
        "required": all(isinstance(each, str) for each in schema.get("required", ())),
        "pattern": all(map(is_portable, patterns)),
        "$ref": _references_end(schema, root),
    }
    return next((keyword for keyword, valid in is_valid.items() if not valid), None)


def _parts(schema: Json, root: Json) -> Iterator[object]:
    for keyword, value in schema.items():
        if keyword in _SCHEMA_LISTS or (keyword == "items" and isinstance(value, list)):
            yield from value
        elif keyword in _ONE_SCHEMA or keyword == "items":
            yield value
        elif keyword == "dependencies":
            yield from (each for each in value.values() if not isinstance(each, list))
        elif keyword in _SCHEMA_MAPS:
            yield from value.values()
        elif keyword == "$ref":
            yield _resolve(value, root)


def _references_end(schema: object, root: Json) -> bool:
    """Return whether a chain of references leads to a schema, and not to nothing or in a circle."""
    for _ in range(_MAX_DEPTH):
        if not isinstance(schema, dict) or "$ref" not in schema:
            return isinstance(schema, dict | bool)
        schema = _resolve(schema["$ref"], root)
    return False


def _resolve(reference: object, root: Json) -> object:
    if not isinstance(reference, str) or not _POINTER.fullmatch(reference):
        return None
    target: Any = root
    for step in reference.split("/")[1:]:
        key = unquote(step).replace("~1", "/").replace("~0", "~")
        if isinstance(target, dict):
            target = target.get(key)
        elif isinstance(target, list) and re.fullmatch("0|[1-9][0-9]{0,8}", key):
            target = target[int(key)] if int(key) < len(target) else None
        else:
            return None
    return target
