"""What a server offers, and how it is read from one."""

import contextlib
import math
from typing import Any, NamedTuple

import msgspec
import trio
from msgspec import Raw

from mcpd.base.text import one_line
from mcpd.policy.pins import Definition, DefinitionKind
from mcpd.protocol.capabilities import EVERYTHING
from mcpd.protocol.items import ItemKind, mend
from mcpd.protocol.messages import METHOD_NOT_FOUND, Fields, encode, error_text, get, pack
from mcpd.protocol.revisions import ServerInfo
from mcpd.supervisor.instance import Instance
from mcpd.supervisor.pending import NoReplyError

MAX_PAGES = 2000
MAX_ITEMS = 50_000
_SPARE_DEPTH = 200  # A server's info is parsed again from deeper stacks, which need this room.
_UNDECLARED_TIMEOUT = 2  # A server may ignore a method that it does not know.
_MAX_LEFT_OUT = 20  # A list keeps this many notes on what was left out of it.


class ListKind(NamedTuple):
    method: str
    field: str  # The result has the items in this field.
    key: str  # This field identifies an item.
    capability: str
    item: ItemKind

    @property
    def notification(self) -> str:
        return f"notifications/{self.capability}/list_changed"


TOOLS = ListKind("tools/list", "tools", "name", "tools", "tool")
PROMPTS = ListKind("prompts/list", "prompts", "name", "prompts", "prompt")
RESOURCES = ListKind("resources/list", "resources", "uri", "resources", "resource")
TEMPLATES = ListKind(
    "resources/templates/list", "resourceTemplates", "uriTemplate", "resources", "template"
)
KINDS = (TOOLS, PROMPTS, RESOURCES, TEMPLATES)
PINNED: dict[DefinitionKind, ListKind] = {"tool": TOOLS, "prompt": PROMPTS, "template": TEMPLATES}

Items = dict[str, Fields]  # The key is a name or a URI. The order is the server's.


class Listing(msgspec.Struct, frozen=True, omit_defaults=True):
    server_info: ServerInfo = msgspec.field(name="greeting")
    lists: dict[str, Items]
    # A screened listing has here what it does not show. The key is a DefinitionKey.
    held: dict[Any, Definition] = {}
    left_out: dict[str, list[str]] = {}  # For each list, it says what was malformed.
    late_tools: list[str] = []  # The server registers these a moment after it has started.

    def items(self, kind: ListKind) -> Items:
        return self.lists.get(kind.field, {})

    def with_list(self, kind: ListKind, fetched: "FetchedList") -> "Listing":
        """Return this same object if nothing differs, since views compare listings by identity."""
        if fetched.items == self.items(kind) and fetched.left_out == self.left_out_of(kind):
            return self
        lists = self.lists | {kind.field: fetched.items}
        left_out = self.left_out | {kind.field: fetched.left_out}
        return msgspec.structs.replace(self, lists=lists, left_out=left_out)

    def left_out_of(self, kind: ListKind) -> list[str]:
        return self.left_out.get(kind.field, [])


class FetchedList(NamedTuple):
    items: Items
    lifetime: float  # The server says that the items stay true for this many seconds.
    left_out: list[str]


def checked_server_info(instance: Instance) -> ServerInfo:
    """Raises NoReplyError if the server's info is nested too deeply to be pinned."""
    try:
        encoded = encode(instance.server_info)
        msgspec.json.decode(b"[" * _SPARE_DEPTH + encoded + b"]" * _SPARE_DEPTH)
    except RecursionError:
        raise NoReplyError("its serverInfo or its capabilities are nested too deeply") from None
    return instance.server_info


async def fetch(instance: Instance, kind: ListKind) -> FetchedList:
    """Read every page of one list. Raises NoReplyError."""
    items: Items = {}
    left_out: list[str] = []
    lifetime = math.inf
    if not instance.server_info.offers(kind.capability):
        return FetchedList(items, lifetime, left_out)
    cursors: set[str] = set()
    params: Fields = {}
    while len(cursors) < MAX_PAGES:
        reply = await instance.ask(kind.method, params, EVERYTHING)
        if reply.result is None:
            if get(reply.error, "code", int) == METHOD_NOT_FOUND:
                return FetchedList(items, lifetime, left_out)
            raise NoReplyError(f"it refused {kind.method}: {error_text(reply.error)}")
        entries = get(reply.result, kind.field, list[Raw]) or []
        if len(items) + len(entries) > MAX_ITEMS:
            break
        for entry in entries:
            left_out += _add_item(items, kind, entry)
            del left_out[_MAX_LEFT_OUT:]
        lifetime = min(lifetime, max(0, get(reply.result, "ttlMs", float) or 0) / 1000)
        cursor = get(reply.result, "nextCursor", str)
        if cursor is None or cursor in cursors:
            return FetchedList(items, lifetime, left_out)
        cursors.add(cursor)
        params = pack(cursor=cursor)
    raise NoReplyError(f"its {kind.method} is over {MAX_PAGES:,} pages or {MAX_ITEMS:,} items long")


def _add_item(items: Items, kind: ListKind, entry: Raw) -> list[str]:
    """Add as much of an entry as clients accept. Return notes on the rest."""
    try:
        item, left_out = mend(kind.item, entry)
    except (msgspec.DecodeError, RecursionError) as error:
        name = get(get({"entry": entry}, "entry", Fields), kind.key, str) or "without a name"
        return [f"the {kind.item} {one_line(name, 80)}: {one_line(str(error), 160)}"]
    name = get(item, kind.key, str) or ""
    items.setdefault(name, item)
    return [f"from the {kind.item} {one_line(name, 80)}: {each}" for each in left_out]


async def find_undeclared(instance: Instance) -> ServerInfo:
    """Return the server's info, with a capability for each list that it has but did not declare.

    The official clients ask for a list whatever a server declares, so such a server seems to work.
    """
    server_info = instance.server_info
    if server_info.offers("tools"):
        return server_info
    declares_others = server_info.offers("prompts") or server_info.offers("resources")
    kinds = [TOOLS] if declares_others else [TOOLS, PROMPTS, RESOURCES]
    envelope = EVERYTHING if instance.is_modern else None
    requests = {kind: instance.begin(kind.method, {}, envelope) for kind in kinds}
    capabilities = dict(server_info.capabilities)
    with trio.move_on_after(_UNDECLARED_TIMEOUT):
        for kind, request in requests.items():
            with contextlib.suppress(NoReplyError):
                reply = await request.reply()
                if reply.result and kind.field in reply.result:
                    capabilities[kind.capability] = {}
    for request in requests.values():
        instance.forget(request.upstream_id)
    return msgspec.structs.replace(server_info, capabilities=capabilities)
