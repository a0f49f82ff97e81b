"""What a server offers, and how it is read from one."""

import math
from typing import Any, Literal, NamedTuple

import msgspec
from msgspec import Raw

from mcpd.policy import pins
from mcpd.protocol.capabilities import EVERYTHING
from mcpd.protocol.messages import METHOD_NOT_FOUND, Fields, encode, error_text, get, pack, raw
from mcpd.protocol.revisions import ServerInfo
from mcpd.supervisor.instance import Instance
from mcpd.supervisor.pending import NoReplyError

MAX_PAGES = 2000
MAX_ITEMS = 50_000

_NULL = raw(None)
_HEADROOM = 200  # levels of nesting to spare, since an item is parsed again from deeper stacks
_parse_exactly = msgspec.json.Decoder(float_hook=Raw).decode


# The least that hosts demand of an item. They reject a whole list for one item that falls short,
# which in a merged list would take every other unit down with it.
class _Named(msgspec.Struct, kw_only=True):
    name: str
    title: str = ""
    description: str = ""
    annotations: Fields = {}
    icons: list[Fields] = []
    _meta: Fields = {}


class _Schema(msgspec.Struct):
    type: Literal["object"]
    properties: dict[str, Fields | bool] = {}
    required: list[str] = []


class _Tool(_Named, rename="camel"):
    input_schema: _Schema


class _Prompt(_Named):
    arguments: list[_Named] = []


class _Resource(_Named):
    uri: str


class _Template(_Named, rename="camel"):
    uri_template: str


class Kind(NamedTuple):
    method: str
    field: str  # of the result
    key: str  # of an item
    capability: str
    shape: type[_Named]

    @property
    def notification(self) -> str:
        return f"notifications/{self.capability}/list_changed"


TOOLS = Kind("tools/list", "tools", "name", "tools", _Tool)
PROMPTS = Kind("prompts/list", "prompts", "name", "prompts", _Prompt)
RESOURCES = Kind("resources/list", "resources", "uri", "resources", _Resource)
TEMPLATES = Kind(
    "resources/templates/list", "resourceTemplates", "uriTemplate", "resources", _Template
)
KINDS = (TOOLS, PROMPTS, RESOURCES, TEMPLATES)
PINNED: dict[pins.Kind, Kind] = {"tool": TOOLS, "prompt": PROMPTS, "template": TEMPLATES}

Items = dict[str, Fields]  # by name or URI, in the server's order


class Listing(msgspec.Struct, frozen=True, omit_defaults=True):
    greeting: ServerInfo
    lists: dict[str, Items]
    held: dict[Any, pins.Definition] = {}  # by pins.Key, once screened: what it no longer shows

    def items(self, kind: Kind) -> Items:
        return self.lists.get(kind.field, {})

    def with_items(self, kind: Kind, items: Items) -> "Listing":
        """This same object if nothing differs, since views compare listings by identity."""
        if items == self.items(kind):
            return self
        return Listing(self.greeting, self.lists | {kind.field: items})


class Fetched(NamedTuple):
    items: Items
    lifetime: float  # seconds for which the server says that they stay true


def greeting_of(instance: Instance) -> ServerInfo:
    """Raises NoReplyError if it is nested too deeply to be pinned."""
    try:
        _check_depth(encode(instance.server_info))
    except RecursionError:
        raise NoReplyError("its serverInfo or its capabilities are nested too deeply") from None
    return instance.server_info


async def fetch(instance: Instance, kind: Kind) -> Fetched:
    """Read every page of one list. Raises NoReplyError."""
    items: Items = {}
    lifetime = math.inf
    if not instance.server_info.offers(kind.capability):
        return Fetched(items, lifetime)
    cursors: set[str] = set()
    params: Fields = {}
    while len(cursors) < MAX_PAGES:
        reply = await instance.ask(kind.method, params, EVERYTHING)
        if reply.result is None:
            if get(reply.error, "code", int) == METHOD_NOT_FOUND:
                return Fetched(items, lifetime)
            raise NoReplyError(f"it refused {kind.method}: {error_text(reply.error)}")
        entries = get(reply.result, kind.field, list[Raw]) or []
        if len(items) + len(entries) > MAX_ITEMS:
            break
        for entry in entries:
            try:
                item = _checked(kind, entry)
            except (msgspec.DecodeError, RecursionError) as error:
                instance.note(f"left out of {kind.method} ({error}): {bytes(entry)[:200]!r}")
            else:
                items.setdefault(get(item, kind.key, str) or "", item)
        lifetime = min(lifetime, max(0, get(reply.result, "ttlMs", float) or 0) / 1000)
        cursor = get(reply.result, "nextCursor", str)
        if cursor is None or cursor in cursors:
            return Fetched(items, lifetime)
        cursors.add(cursor)
        params = pack(cursor=cursor)
    raise NoReplyError(f"its {kind.method} is over {MAX_PAGES:,} pages or {MAX_ITEMS:,} items long")


def _checked(kind: Kind, entry: Raw) -> Fields:
    """The item without the slips that strict hosts reject and that have only one meaning."""
    item = _without_nulls(msgspec.json.decode(entry, type=Fields))
    if kind is TOOLS:
        schema = _without_nulls(get(item, "inputSchema", Fields) or {})
        item["inputSchema"] = raw(pack(type="object") | schema)
    elif kind is PROMPTS and (arguments := get(item, "arguments", list[Fields])):
        item["arguments"] = raw([_without_nulls(argument) for argument in arguments])
    # Written anew, so that a repeated key cannot hide one text from pins and show it to a host.
    encoded = encode(_parse_exactly(encode(item)))
    _check_depth(encoded)
    msgspec.json.decode(encoded, type=kind.shape)
    return msgspec.json.decode(encoded, type=Fields)


def _check_depth(encoded: bytes) -> None:
    """Raises RecursionError."""
    msgspec.json.decode(b"[" * _HEADROOM + encoded + b"]" * _HEADROOM)


def _without_nulls(fields: dict[str, Any]) -> Fields:
    return {key: value for key, value in fields.items() if value != _NULL}
