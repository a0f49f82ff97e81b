"""Answers the requests for lists of tools, prompts and resources, from the client's index."""

import math
from collections.abc import Callable

from msgspec import Raw

from mcpd.base.errors import Code
from mcpd.catalog.listing import KINDS, ListKind
from mcpd.protocol.messages import INVALID_PARAMS, RpcError, pack
from mcpd.protocol.revisions import MODERN
from mcpd.router.conversation import Conversation
from mcpd.router.index import ViewIndex
from mcpd.router.session import Request
from mcpd.router.units.entry import UnitEntry
from mcpd.router.units.obstacle import Obstacle

_KIND_OF_METHOD = {kind.method: kind for kind in KINDS}
_STILL_STARTING = Obstacle(Code.STILL_STARTING, "it is still starting.")


def list_items(
    conversation: Conversation,
    request: Request,
    search_page: Callable[[list[str]], Raw] | None = None,
) -> None:
    """In search mode, `search_page` makes the list from the names of the view's units."""
    if request.params.get("cursor") not in (None, Raw(b"null")):
        raise RpcError(INVALID_PARAMS, "invalid cursor: mcpd sends each list in one page")
    kind = _KIND_OF_METHOD[request.method]

    async def answer() -> None:
        index = await complete_index(conversation, kind)
        conversation.note_cached([kind.capability])
        if search_page and index.is_searched:
            result = {kind.field: search_page(list(conversation.served_entries()))}
        else:
            result = {kind.field: index.page(kind, request.client.revision)}
        if request.client.revision == MODERN:
            result |= pack(ttlMs=int(1000 * _lifetime(conversation, kind)))
        unlisted = unlisted_units(conversation, for_model=False)
        if unlisted:
            texts = {name: obstacle.text for name, obstacle in unlisted.items()}
            codes = {name: obstacle.code for name, obstacle in unlisted.items()}
            result |= pack(_meta={"mcpd/unlisted": texts, "mcpd/unlistedCodes": codes})
        request.answer(result)

    conversation.background.in_order(conversation, request, answer)


async def complete_index(conversation: Conversation, kind: ListKind) -> ViewIndex:
    """Return the client's index, after the lists that are on their way have come."""
    await conversation.find_workspace()
    await conversation.wait_for_catalogs()
    await conversation.wait_for_fresh_lists(kind, conversation.index.listings)
    return conversation.index


def unlisted_units(conversation: Conversation, *, for_model: bool) -> dict[str, Obstacle]:
    """Return the view's units that have nothing in its lists, each with the reason.

    The reason for a failed start quotes the server. Nobody has approved those words, so a model
    is only told where the user can read them.
    """
    index = conversation.index
    reasons = {}
    for name, entry in _expected_entries(conversation).items():
        backend = index.backends.get(name)
        if backend is None:
            obstacle = conversation.obstacle(entry)
        elif index.listings[backend] is not None:
            obstacle = None
        elif backend.problem and for_model:
            text = f"it did not start; see `mcpd status {name}`."
            obstacle = Obstacle(backend.problem.code, text)
        else:
            obstacle = backend.problem or _STILL_STARTING
        if obstacle:
            reasons[name] = obstacle
    return reasons


def _expected_entries(conversation: Conversation) -> dict[str, UnitEntry]:
    """A unit of another project is mentioned only to a client that asked for it by name."""
    unit = conversation.caller.view.unit
    if unit is None:
        return conversation.served_entries()
    entry = conversation.entry(unit)
    return {unit: entry} if entry else {}


def _lifetime(conversation: Conversation, kind: ListKind) -> float:
    """Return the seconds for which every part of a list stays true. A cached part has none."""
    shortest = math.inf
    for backend in conversation.index.listings:
        upstream = backend.upstream_for(conversation.caller)
        shortest = min(shortest, upstream.lists.lifetime(kind) if upstream else 0)
    return 0 if math.isinf(shortest) else shortest
