"""What a server offers, and how it is read from one."""

import math
from typing import Any, Literal, NamedTuple

import msgspec
from msgspec import Raw

from mcpd.policy.pins import Definition, DefinitionKind
from mcpd.protocol.capabilities import EVERYTHING
from mcpd.protocol.messages import METHOD_NOT_FOUND, Fields, encode, error_text, get, pack, raw
from mcpd.protocol.revisions import ServerInfo
from mcpd.supervisor.instance import Instance
from mcpd.supervisor.pending import NoReplyError

MAX_PAGES = 2000
MAX_ITEMS = 50_000

_NULL = raw(None)
_SPARE_DEPTH = 200  # An item is parsed again from deeper stacks, so it must leave this much room.
_parse_exactly = msgspec.json.Decoder(float_hook=Raw).decode


# These shapes are the least that clients demand of an item. They reject a whole list for one bad
# item, and in a merged list that would hide every other unit too.
class _NamedShape(msgspec.Struct, kw_only=True):
    name: str
    title: str = ""
    description: str = ""
    annotations: Fields = {}
    icons: list[Fields] = []
    _meta: Fields = {}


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


class ListKind(NamedTuple):
    method: str
    field: str  # The result has the items in this field.
    key: str  # This field identifies an item.
    capability: str
    shape: type[_NamedShape]

    @property
    def notification(self) -> str:
        return f"notifications/{self.capability}/list_changed"


TOOLS = ListKind("tools/list", "tools", "name", "tools", _ToolShape)
PROMPTS = ListKind("prompts/list", "prompts", "name", "prompts", _PromptShape)
RESOURCES = ListKind("resources/list", "resources", "uri", "resources", _ResourceShape)
TEMPLATES = ListKind(
    "resources/templates/list", "resourceTemplates", "uriTemplate", "resources", _TemplateShape
)
KINDS = (TOOLS, PROMPTS, RESOURCES, TEMPLATES)
PINNED: dict[DefinitionKind, ListKind] = {"tool": TOOLS, "prompt": PROMPTS, "template": TEMPLATES}

Items = dict[str, Fields]  # The key is a name or a URI. The order is the server's.


class Listing(msgspec.Struct, frozen=True, omit_defaults=True):
    server_info: ServerInfo = msgspec.field(name="greeting")
    lists: dict[str, Items]
    # A screened listing has here what it does not show. The key is a DefinitionKey.
    held: dict[Any, Definition] = {}

    def items(self, kind: ListKind) -> Items:
        return self.lists.get(kind.field, {})

    def with_items(self, kind: ListKind, items: Items) -> "Listing":
        """Return this same object if nothing differs, since views compare listings by identity."""
        if items == self.items(kind):
            return self
        return Listing(self.server_info, self.lists | {kind.field: items})


class FetchedList(NamedTuple):
    items: Items
    lifetime: float  # The server says that the items stay true for this many seconds.


def checked_server_info(instance: Instance) -> ServerInfo:
    """Raises NoReplyError if the server's info is nested too deeply to be pinned."""
    try:
        _check_depth(encode(instance.server_info))
    except RecursionError:
        raise NoReplyError("its serverInfo or its capabilities are nested too deeply") from None
    return instance.server_info


async def fetch(instance: Instance, kind: ListKind) -> FetchedList:
    """Read every page of one list. Raises NoReplyError."""
    items: Items = {}
    lifetime = math.inf
    if not instance.server_info.offers(kind.capability):
        return FetchedList(items, lifetime)
    cursors: set[str] = set()
    params: Fields = {}
    while len(cursors) < MAX_PAGES:
        reply = await instance.ask(kind.method, params, EVERYTHING)
        if reply.result is None:
            if get(reply.error, "code", int) == METHOD_NOT_FOUND:
                return FetchedList(items, lifetime)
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
            return FetchedList(items, lifetime)
        cursors.add(cursor)
        params = pack(cursor=cursor)
    raise NoReplyError(f"its {kind.method} is over {MAX_PAGES:,} pages or {MAX_ITEMS:,} items long")


def _checked(kind: ListKind, entry: Raw) -> Fields:
    """Return the item without those mistakes that strict clients reject and that mcpd can mend."""
    item = _without_nulls(msgspec.json.decode(entry, type=Fields))
    if kind is TOOLS:
        schema = _without_nulls(get(item, "inputSchema", Fields) or {})
        item["inputSchema"] = raw(pack(type="object") | schema)
    elif kind is PROMPTS:
        arguments = get(item, "arguments", list[Fields])
        if arguments:
            item["arguments"] = raw([_without_nulls(argument) for argument in arguments])
    # It is encoded again, so that a repeated key cannot show a client text that the pins missed.
    encoded = encode(_parse_exactly(encode(item)))
    _check_depth(encoded)
    msgspec.json.decode(encoded, type=kind.shape)
    return msgspec.json.decode(encoded, type=Fields)


def _check_depth(encoded: bytes) -> None:
    """Raises RecursionError if it is nested too deeply."""
    msgspec.json.decode(b"[" * _SPARE_DEPTH + encoded + b"]" * _SPARE_DEPTH)


def _without_nulls(fields: dict[str, Any]) -> Fields:
    return {key: value for key, value in fields.items() if value != _NULL}
