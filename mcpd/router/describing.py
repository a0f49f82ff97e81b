"""The requests that mcpd answers from the catalogue: the handshakes and the lists."""

import math

import msgspec
import trio

from mcpd.base.errors import Code
from mcpd.catalog.listing import KINDS, TOOLS, Kind
from mcpd.protocol.messages import INVALID_PARAMS, INVALID_REQUEST, Json, RpcError, pack
from mcpd.protocol.revisions import (
    APPS_EXTENSION,
    LAST_LEGACY,
    MCPD,
    MODERN,
    SERVER_KEY,
    TASKS_EXTENSION,
    ServerInfo,
)
from mcpd.router import search_tools
from mcpd.router.backend import Obstacle
from mcpd.router.caller import Caller
from mcpd.router.index import Index
from mcpd.router.router import Router
from mcpd.router.session import Request

_DISCOVER_PATIENCE = 2  # a host that waits long for this takes mcpd for a legacy server
_STILL_STARTING = Obstacle(Code.STILL_STARTING, "it is still starting.")
_LISTS = {kind.method: kind for kind in KINDS}
_TASKS: Json = {"list": {}, "cancel": {}, "requests": {"tools": {"call": {}}}}


def initialize(router: Router, request: Request) -> None:
    session, caller = request.session, request.caller
    if session.client:
        raise RpcError(INVALID_REQUEST, "this session is initialized already")
    session.client = caller.client = request.client
    caller.session = session
    caller.watches.append(session.watch)
    router.reindex(caller)

    async def answer() -> None:
        said = await _greeting(router, caller, request.client.revision)
        request.answer(
            pack(
                protocolVersion=said.revision,
                capabilities=said.capabilities,
                serverInfo=said.info,
                instructions=said.instructions,
            )
        )

    router.background.in_turn(caller, request, answer)


def discover(router: Router, request: Request) -> None:
    async def answer() -> None:
        said = await _greeting(router, request.caller, MODERN)
        request.answer(
            pack(
                supportedVersions=[MODERN],
                capabilities=said.capabilities,
                instructions=said.instructions,
                _meta={SERVER_KEY: said.info},
            )
        )

    router.background.spawn(answer, request=request)


async def _greeting(router: Router, caller: Caller, revision: str) -> ServerInfo:
    with trio.move_on_after(_DISCOVER_PATIENCE if revision == MODERN else math.inf):
        await router.await_catalogues(caller)
    index = router.index(caller)
    greetings = {b.name: listing.greeting for b, listing in index.listings.items() if listing}

    # Units come and go while a host stays, so everything that any of them might offer is declared.
    capabilities: Json = {name: {"listChanged": True} for name in ("tools", "prompts", "resources")}
    capabilities["resources"]["subscribe"] = True
    capabilities |= {"logging": {}, "completions": {}}
    if revision == LAST_LEGACY and index.offering("tasks"):
        capabilities["tasks"] = _TASKS
    carried = [TASKS_EXTENSION] * (revision == MODERN) + [APPS_EXTENSION] * (not index.merged)
    if extensions := {
        name: greeting.capabilities["extensions"][name]
        for name in carried
        for greeting in greetings.values()
        if greeting.offers("extensions", name)
    }:
        capabilities["extensions"] = extensions

    if own := greetings.get(caller.view.unit or ""):
        valid = own.info and all(isinstance(own.info.get(key), str) for key in MCPD)
        info = own.info if valid else MCPD
        return msgspec.structs.replace(own, revision=revision, capabilities=capabilities, info=info)
    sections = [
        f"# {name} (tools and prompts named {name}__*)\n\n{greeting.instructions}"
        for name, greeting in greetings.items()
        if greeting.instructions
    ]
    sections += [
        f"The unit {name} is not available: {obstacle.text}"
        for name, obstacle in unlisted_units(router, caller).items()
        if not index.merged
    ]
    return ServerInfo(revision, capabilities, MCPD, "\n\n".join(sections) or None)


def unlisted_units(
    router: Router, caller: Caller, *, for_model: bool = True
) -> dict[str, Obstacle]:
    """The view's units that have nothing in its lists, each with the reason.

    A failed start is told in the server's own words, which no pin has passed for a model to read.
    """
    index, reasons = router.index(caller), {}
    entries = router.served(caller) if index.merged else router.entries(caller.view)
    for name, entry in entries.items():
        if (backend := index.backends.get(name)) is None:
            if obstacle := router.obstacle(entry, caller):
                reasons[name] = obstacle
        elif index.listings[backend] is None:
            reasons[name] = backend.problem or _STILL_STARTING
            if backend.problem and for_model:
                text = f"it did not start; see `mcpd status {name}`."
                reasons[name] = Obstacle(backend.problem.code, text)
    return reasons


async def current_index(router: Router, caller: Caller, kind: Kind) -> Index:
    """The caller's index, once the lists that are on their way have come."""
    await router.find_workspace(caller)
    await router.await_catalogues(caller)
    await router.await_fresh(caller, kind, list(router.index(caller).listings))
    return router.index(caller)


def list_items(router: Router, request: Request) -> None:
    if request.params.get("cursor") not in (None, msgspec.Raw(b"null")):
        raise RpcError(INVALID_PARAMS, "invalid cursor: mcpd sends each list in one page")
    caller, kind = request.caller, _LISTS[request.method]

    async def answer() -> None:
        index = await current_index(router, caller, kind)
        caller.listed.add(kind.capability)
        if kind is TOOLS and index.is_searched:
            result = {kind.field: search_tools.page(list(router.served(caller)))}
        else:
            result = {kind.field: index.page(kind, request.client.revision)}
        if request.client.revision == MODERN:
            result |= pack(ttlMs=int(1000 * _lifetime(router, caller, kind)))
        if unlisted := unlisted_units(router, caller, for_model=False):
            texts = {name: obstacle.text for name, obstacle in unlisted.items()}
            codes = {name: obstacle.code for name, obstacle in unlisted.items()}
            result |= pack(_meta={"mcpd/unlisted": texts, "mcpd/unlistedCodes": codes})
        request.answer(result)

    router.background.in_turn(caller, request, answer)


def _lifetime(router: Router, caller: Caller, kind: Kind) -> float:
    """The shortest time that remains of any part. What comes from a catalogue has none."""
    upstreams = (backend.upstream_for(caller) for backend in router.index(caller).listings)
    shortest = min((each.lists.lifetime(kind) if each else 0 for each in upstreams), default=0)
    return 0 if math.isinf(shortest) else shortest
