"""Whatever a server lists, the official clients must accept what mcpd makes of it."""

import contextlib
import copy
import itertools
import json
import random
import subprocess

import msgspec
import pytest
from mcp_types import _v2025_11_25 as legacy
from mcp_types import _v2026_07_28 as modern

from mcpd.protocol import items, patterns, translate
from mcpd.protocol.messages import encode
from tests.support import CACHE, LEGACY

COMMON = {
    "name": "n",
    "title": "T",
    "description": "D",
    "icons": [
        {"src": "https://example.com/i", "mimeType": "a/b", "sizes": ["1x1"], "theme": "dark"}
    ],
    "_meta": {"k": 1},
}
READABLE = COMMON | {
    "mimeType": "a/b",
    "annotations": {"audience": ["user"], "priority": 0.5, "lastModified": "2026-01-31T10:00:00Z"},
}
PART = {
    "type": ["string", "null"],
    "nullable": True,
    "pattern": r"^(?!\.)[\w+\-.]{1,9}@\p{L}+$",
    "format": "date",
    "enum": ["a"],
    "minimum": 1,
    "uniqueItems": True,
    "items": {"$ref": "#"},
    "anyOf": [{"not": {"const": 1}}],
    "patternProperties": {"^a": True},
    "dependencies": {"a": ["b"]},
    "additionalProperties": False,
}
SCHEMA = {
    "$schema": "https://json-schema.org/draft/2020-12/schema",
    "type": "object",
    "properties": {"a": {"$ref": "#/$defs/Part"}},
    "required": ["a"],
    "$defs": {"Part": PART},
}
SOUND = {
    "tool": COMMON
    | {
        "inputSchema": SCHEMA | {"$defs": {"Part": {}}},
        "outputSchema": SCHEMA,
        "annotations": {"title": "T", "readOnlyHint": True, "openWorldHint": False},
        "execution": {"taskSupport": "optional"},
    },
    "prompt": COMMON
    | {"arguments": [{"name": "a", "title": "T", "description": "D", "required": True}]},
    "resource": READABLE | {"uri": "x://a", "size": 1},
    "template": READABLE | {"uriTemplate": "x://{a}"},
}
ODD = [
    *(None, True, False, -1, 2.5, 10**30, "", "true", "(?i)\\_", "2026-02-30T10:00:00Z"),
    *("#/$defs/Gone", "#/$defs/Part", "#/required", [], [None], ["x"], [{}], {}, {"x": 1}),
    *({"id": "x"}, {"$id": "x"}, {"$anchor": "1"}, {"$async": True}, {"nullable": True}),
    {"formatMaximum": "x"},
]
MODELS = {
    "tool": "Tool",
    "prompt": "Prompt",
    "resource": "Resource",
    "template": "ResourceTemplate",
}
# It prints the inputs that the TypeScript client throws on.
JUDGE = """
const sdk = (path) => require(`@modelcontextprotocol/sdk/${path}.js`);
const validator = new (sdk("validation/ajv-provider").AjvJsonSchemaValidator)();
const inputs = JSON.parse(require("fs").readFileSync(0, "utf8"));
console.warn = () => {};
console.log(JSON.stringify(inputs.filter(([model, item]) => {
  try {
    if (model === "pattern") new RegExp(item, "u");
    else sdk("types")[model + "Schema"].parse(item);
    if (item.outputSchema) validator.getValidator(item.outputSchema);
  } catch { return true; }
})));
"""


def rejected_by_typescript(inputs):
    printed = subprocess.check_output(
        ["node", "-e", JUDGE], input=json.dumps(inputs), text=True, cwd=CACHE / "node"
    )
    return json.loads(printed)


def damaged(value):
    """Yield copies of a value, each with one field removed or given an odd value."""
    if not isinstance(value, dict | list):
        return
    for key in value if isinstance(value, dict) else range(len(value)):
        for replacement in itertools.chain(ODD, damaged(value[key])):
            changed = copy.copy(value)
            changed[key] = replacement
            yield changed
        changed = copy.copy(value)
        del changed[key]
        yield changed


def mended(kind, item):
    return json.loads(encode(items.mend(kind, encode(item)).fields))


@pytest.mark.parametrize("kind", SOUND)
def test_a_sound_item_is_not_changed(kind):
    assert mended(kind, SOUND[kind]) == SOUND[kind]


@pytest.mark.parametrize("kind", SOUND)
def test_both_official_clients_accept_an_item_with_any_field_damaged(kind):
    model = MODELS[kind]
    kept = []
    for item in damaged(SOUND[kind]):
        with contextlib.suppress(msgspec.DecodeError):
            kept.append(items.mend(kind, encode(item)).fields)
    for fields in kept:
        getattr(modern, model).model_validate_json(encode(fields))
        if kind == "tool":
            translate.downgrade_tool(fields, LEGACY)
        getattr(legacy, model).model_validate_json(encode(fields))
    assert len(kept) > 200
    assert rejected_by_typescript([(model, json.loads(encode(each))) for each in kept]) == []


def test_every_pattern_that_passes_compiles_in_javascript():
    pieces = [*"az09-^$.|*+?()[]{},\\/_ é", "(?:", "(?=", "(?<!", "{2,1}", "{1}", r"\d", r"\b"]
    pieces += ["[", "[", "]", "]", "[^", r"\-", r"\x41", r"\p{L}"]
    choose = random.Random(0).choices
    tried = {"".join(choose(pieces, k=length)) for length in range(1, 9) for _ in range(8000)}
    passed = [("pattern", each) for each in tried if patterns.is_portable(each)]
    assert len(passed) > 2000
    assert rejected_by_typescript(passed) == []


def test_plain_mistakes_are_corrected_and_a_bad_hint_costs_only_itself():
    tool = {
        "name": "n",
        "title": None,
        "inputSchema": {"type": ["object", "null"], "properties": []},
        "annotations": {"readOnlyHint": "true", "openWorldHint": 3},
    }
    assert mended("tool", tool) == {
        "name": "n",
        "inputSchema": {"type": "object", "properties": {}},
        "annotations": {"readOnlyHint": True},
    }
