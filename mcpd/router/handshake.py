"""Answers `initialize` and `server/discover`, from what the view's units have said."""

import trio

from mcpd.protocol.messages import Json, pack
from mcpd.protocol.revisions import (
    APPS_EXTENSION,
    LAST_LEGACY,
    MCPD,
    MODERN,
    SERVER_KEY,
    TASKS_EXTENSION,
    ServerInfo,
)
from mcpd.router import lists
from mcpd.router.conversation import Conversation
from mcpd.router.session import Request

_DISCOVER_TIMEOUT = 2  # A client that waits longer takes mcpd for a legacy server.
_LEGACY_TASKS: Json = {"list": {}, "cancel": {}, "requests": {"tools": {"call": {}}}}


def initialize(conversation: Conversation, request: Request) -> None:
    request.session.initialize(request.client)
    conversation.reindex()

    async def answer() -> None:
        await conversation.wait_for_catalogs()
        server = _describe_view(conversation, request.client.revision)
        result = pack(
            protocolVersion=server.revision,
            capabilities=server.capabilities,
            serverInfo=server.info,
            instructions=server.instructions,
        )
        request.answer(result)

    conversation.background.in_order(conversation, request, answer)


def discover(conversation: Conversation, request: Request) -> None:
    async def answer() -> None:
        with trio.move_on_after(_DISCOVER_TIMEOUT):
            await conversation.wait_for_catalogs()
        server = _describe_view(conversation, MODERN)
        result = pack(
            supportedVersions=[MODERN],
            capabilities=server.capabilities,
            instructions=server.instructions,
            _meta={SERVER_KEY: server.info},
        )
        request.answer(result)

    conversation.background.spawn(answer, request=request)


def _describe_view(conversation: Conversation, revision: str) -> ServerInfo:
    """Describe the view as one server. A view of one unit uses that unit's own words."""
    index = conversation.index
    servers = {
        backend.name: listing.server_info for backend, listing in index.listings.items() if listing
    }
    capabilities = _capabilities(list(servers.values()), revision, is_merged=index.merged)
    only = servers.get(conversation.caller.view.unit or "")
    if only:
        is_valid = only.info and all(isinstance(only.info.get(key), str) for key in MCPD)
        info = only.info if is_valid else MCPD
        return ServerInfo(revision, capabilities, info, only.instructions)

    sections = [
        f"# {name} (tools and prompts named {name}__*)\n\n{server.instructions}"
        for name, server in servers.items()
        if server.instructions
    ]
    if not index.merged:
        for name, obstacle in lists.unlisted_units(conversation, for_model=True).items():
            sections.append(f"The unit {name} is not available: {obstacle.text}")
    return ServerInfo(revision, capabilities, MCPD, "\n\n".join(sections) or None)


def _capabilities(servers: list[ServerInfo], revision: str, *, is_merged: bool) -> Json:
    # Units come and go while a client stays, so mcpd declares all that any of them might offer.
    capabilities: Json = {
        "tools": {"listChanged": True},
        "prompts": {"listChanged": True},
        "resources": {"listChanged": True, "subscribe": True},
        "logging": {},
        "completions": {},
    }
    if revision == LAST_LEGACY and any(server.offers("tasks") for server in servers):
        capabilities["tasks"] = _LEGACY_TASKS

    carried = []
    if revision == MODERN:
        carried.append(TASKS_EXTENSION)
    if not is_merged:
        carried.append(APPS_EXTENSION)
    extensions = {
        name: server.capabilities["extensions"][name]
        for name in carried
        for server in servers
        if server.offers("extensions", name)
    }
    if extensions:
        capabilities["extensions"] = extensions
    return capabilities
