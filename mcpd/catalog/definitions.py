"""Takes a listing apart into the definitions that are pinned, and puts one together again."""

from pathlib import Path
from typing import Any

import msgspec

from mcpd.catalog.listing import PINNED, Items, Listing
from mcpd.policy.pins import Approved, Definition, Key
from mcpd.protocol.messages import Fields
from mcpd.protocol.revisions import APPS_EXTENSION, TASKS_EXTENSION, ServerInfo

_INSTRUCTIONS = Key("instructions", "")
_SERVER_INFO = Key("serverInfo", "")
_EXTENSIONS = APPS_EXTENSION, TASKS_EXTENSION  # those whose settings a client is told

Offered = dict[Key, Definition]  # by the name that the listing has for each


def offered_in(listing: Listing, approved: Approved, workspace: Path | None) -> Offered:
    greeting = listing.greeting
    contents: dict[Key, object] = {
        Key(label, name): item
        for label, kind in PINNED.items()
        for name, item in listing.items(kind).items()
    }
    contents[_INSTRUCTIONS] = greeting.instructions
    contents[_SERVER_INFO] = greeting.info
    for name in _EXTENSIONS:
        if greeting.offers("extensions", name):
            contents[Key("extension", name)] = greeting.capabilities["extensions"][name]
    return {key: approved.define(key, each, workspace) for key, each in contents.items() if each}


def without(listing: Listing, held: Offered, approved: Approved, workspace: Path | None) -> Listing:
    """The listing with the approved text, or else nothing, in place of each held definition."""
    earlier = {key: approved.body(each.key, workspace) for key, each in held.items()}
    lists = dict(listing.lists)
    for label, kind in PINNED.items():
        shown: Items = {}
        for name, item in listing.items(kind).items():
            key = Key(label, name)
            body = earlier.get(key)
            if key not in held:
                shown[name] = item
            elif body:
                shown[name] = msgspec.json.decode(body, type=Fields)
        lists[kind.field] = shown
    return Listing(_greeting_with(listing.greeting, earlier), lists, held)


def _greeting_with(greeting: ServerInfo, earlier: dict[Key, bytes | None]) -> ServerInfo:
    def shown(key: Key, offered: object) -> Any:
        return msgspec.json.decode(earlier[key] or b"null") if key in earlier else offered

    capabilities = dict(greeting.capabilities)
    for key in earlier:
        if key.kind == "extension":
            settings = shown(key, None) or {}
            capabilities["extensions"] = capabilities["extensions"] | {key.name: settings}
    return msgspec.structs.replace(
        greeting,
        capabilities=capabilities,
        info=shown(_SERVER_INFO, greeting.info),
        instructions=shown(_INSTRUCTIONS, greeting.instructions),
    )
