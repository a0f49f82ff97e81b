import hashlib
import json

import pytest
from msgspec import Raw

from mcpd.policy.pins import ApprovedDefinitions, Definition, DefinitionKey

KEY = DefinitionKey("tool", "t")


def tool(**schema):
    return {"name": "t", "inputSchema": {"type": "object", "properties": {"default": schema}}}


@pytest.mark.parametrize(
    ("key", "beside", "is_same"),
    [
        ("required", {}, True),
        ("enum", {}, True),
        ("anyOf", {}, True),
        ("default", {"uniqueItems": True}, True),
        ("default", {}, False),
        ("prefixItems", {}, False),
        ("enum", {"enumNames": ["Keep", "Delete"]}, False),
    ],
)
def test_only_an_order_that_means_something_is_a_change(key, beside, is_same):
    approved = ApprovedDefinitions()
    approved.add([approved.define(KEY, tool(**beside, **{key: ["a", "b"]}), None)])
    assert (approved.define(KEY, tool(**beside, **{key: ["b", "a"]}), None) in approved) is is_same
    assert approved.define(KEY, tool(**beside, **{key: ["a", "c"]}), None) not in approved


def test_a_pin_from_before_sorting_and_mending_stays_approved():
    stored = tool(required=["c", "a", "b"]) | {"outputSchema": {"$ref": "#/gone"}}
    body = json.dumps(stored, sort_keys=True, separators=(",", ":")).encode()
    approved = ApprovedDefinitions([Definition(*KEY, hashlib.sha256(body).hexdigest(), Raw(body))])
    assert approved.define(KEY, tool(required=["b", "c", "a"]), None) in approved
    assert approved.define(KEY, tool(required=["b", "c"]), None) not in approved
