"""Takes a listing apart into the definitions that are pinned, and puts one together again."""

import contextlib
from pathlib import Path
from typing import Any

import msgspec

from mcpd.catalog.listing import PINNED, Items, Listing
from mcpd.policy.pins import ApprovedDefinitions, Definition, DefinitionKey
from mcpd.protocol import items
from mcpd.protocol.revisions import APPS_EXTENSION, TASKS_EXTENSION, ServerInfo

_INSTRUCTIONS = DefinitionKey("instructions", "")
_SERVER_INFO = DefinitionKey("serverInfo", "")
_EXTENSIONS = APPS_EXTENSION, TASKS_EXTENSION  # A client is told the settings of these.

Offered = dict[DefinitionKey, Definition]  # Each key has the name that the listing uses.


def offered_in(listing: Listing, approved: ApprovedDefinitions, workspace: Path | None) -> Offered:
    server_info = listing.server_info
    contents: dict[DefinitionKey, object] = {
        DefinitionKey(label, name): item
        for label, kind in PINNED.items()
        for name, item in listing.items(kind).items()
    }
    contents[_INSTRUCTIONS] = server_info.instructions
    contents[_SERVER_INFO] = server_info.info
    for name in _EXTENSIONS:
        if server_info.offers("extensions", name):
            contents[DefinitionKey("extension", name)] = server_info.capabilities["extensions"][
                name
            ]
    return {key: approved.define(key, each, workspace) for key, each in contents.items() if each}


def without(
    listing: Listing, held: Offered, approved: ApprovedDefinitions, workspace: Path | None
) -> Listing:
    """Return the listing with the approved text, or nothing, in place of each held definition."""
    earlier = {key: approved.body(each.key, workspace) for key, each in held.items()}
    lists = dict(listing.lists)
    for label, kind in PINNED.items():
        shown: Items = {}
        for name, item in listing.items(kind).items():
            key = DefinitionKey(label, name)
            body = earlier.get(key)
            if key not in held:
                shown[name] = item
            elif body:
                # An earlier version of mcpd may have pinned what clients reject.
                with contextlib.suppress(msgspec.DecodeError, RecursionError):
                    shown[name] = items.mend(label, body).fields
        lists[kind.field] = shown
    return Listing(_server_info_with(listing.server_info, earlier), lists, held)


def check_stored(definition: Definition) -> None:
    """Raises ValueError or RecursionError unless the body could have come from a listing."""
    value = definition.value
    if definition.kind in PINNED:
        msgspec.json.decode(definition.body, type=items.SHAPES[definition.kind])
    elif definition.kind != "extension":
        msgspec.convert(value, str if definition.kind == "instructions" else dict)


def _server_info_with(
    server_info: ServerInfo, earlier: dict[DefinitionKey, bytes | None]
) -> ServerInfo:
    def shown(key: DefinitionKey, offered: object) -> Any:
        if key not in earlier:
            return offered
        return msgspec.json.decode(earlier[key] or b"null")

    capabilities = dict(server_info.capabilities)
    for key in earlier:
        if key.kind == "extension":
            settings = shown(key, None) or {}
            capabilities["extensions"] = capabilities["extensions"] | {key.name: settings}
    return msgspec.structs.replace(
        server_info,
        capabilities=capabilities,
        info=shown(_SERVER_INFO, server_info.info),
        instructions=shown(_INSTRUCTIONS, server_info.instructions),
    )
