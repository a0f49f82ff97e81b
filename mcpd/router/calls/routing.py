"""The first step of a call: find the unit that offers the name, and make the server's params."""

from collections.abc import Callable

from mcpd.audit.records import MAX_TEXT
from mcpd.base.errors import Code
from mcpd.catalog.listing import PROMPTS, RESOURCES, TOOLS, ListKind
from mcpd.protocol.headers import check_arguments
from mcpd.protocol.messages import (
    INVALID_PARAMS,
    METHOD_NOT_FOUND,
    RESOURCE_NOT_FOUND,
    Fields,
    RpcError,
    get,
    pack,
    put_last,
    raw,
    require,
)
from mcpd.protocol.revisions import LAST_LEGACY, MODERN, OLDEST
from mcpd.router import names
from mcpd.router.calls import admission
from mcpd.router.conversation import Conversation
from mcpd.router.index import Route
from mcpd.router.session import Request
from mcpd.router.units.entry import UnitEntry

OnRouted = Callable[[Conversation, Request, ListKind, Route], None]


def route_tool(conversation: Conversation, request: Request) -> None:
    find_route(conversation, request, TOOLS, require(request.params, "name"), _submit_tool)


def route_prompt(conversation: Conversation, request: Request) -> None:
    find_route(conversation, request, PROMPTS, require(request.params, "name"), _submit)


def route_resource(conversation: Conversation, request: Request) -> None:
    find_route(conversation, request, RESOURCES, require(request.params, "uri"), _submit)


def route_completion(conversation: Conversation, request: Request) -> None:
    reference = get(request.params, "ref", Fields) or {}
    kind = PROMPTS if get(reference, "type", str) == "ref/prompt" else RESOURCES
    find_route(conversation, request, kind, require(reference, kind.key), _submit_completion)


def find_route(
    conversation: Conversation, request: Request, kind: ListKind, name: str, on_routed: OnRouted
) -> None:
    """Call `on_routed` at once if the index has the name. Otherwise wait for lists to come."""
    caller = conversation.caller
    routes = _look_up(conversation, kind, name)
    if len(routes) == 1:
        backend = routes[0].backend
        awaits_roots = caller.may_ask_roots and backend.depends_on_project
        if conversation.index.listings[backend] and not awaits_roots:
            on_routed(conversation, request, kind, routes[0])
            return
    _route_later(conversation, request, kind, name, on_routed)


def _look_up(conversation: Conversation, kind: ListKind, name: str) -> list[Route]:
    index = conversation.index
    if kind is RESOURCES:
        return conversation.uris.routes(index, name)
    routes = index.tools if kind is TOOLS else index.prompts
    route = routes.get(name)
    return [route] if route else []


def _submit_tool(
    conversation: Conversation, request: Request, kind: ListKind, route: Route
) -> None:
    if "task" in request.params:
        has_tasks = route.task_support in ("optional", "required")
        if not has_tasks or request.client.revision != LAST_LEGACY:
            raise RpcError(METHOD_NOT_FOUND, f"{route.name} cannot be run as a task")
    if route.mirrors and request.session.headers is not None:
        check_arguments(route.mirrors, request.params, request.session.headers)
    params = request.params.copy()
    if route.task_support == "required":
        params.setdefault("task", raw({}))
    put_last(params, "name", route.name)
    admission.submit(conversation, request, kind, route, params)


def _submit(conversation: Conversation, request: Request, kind: ListKind, route: Route) -> None:
    params = request.params.copy()
    put_last(params, kind.key, route.name)
    admission.submit(conversation, request, kind, route, params)


def _submit_completion(
    conversation: Conversation, request: Request, kind: ListKind, route: Route
) -> None:
    listing = route.backend.listing_for(conversation.caller)
    server = listing.server_info if listing else None
    # The oldest revision had completions, but no capability for them.
    if server and server.revision != OLDEST and not server.offers("completions"):
        request.answer(pack(completion={"values": []}))
        return
    reference = get(request.params, "ref", Fields) or {}
    put_last(reference, kind.key, route.name)
    admission.submit(conversation, request, kind, route, request.params | {"ref": raw(reference)})


# The rest of this file is for a name that the index does not have, or not yet.


def _route_later(
    conversation: Conversation, request: Request, kind: ListKind, name: str, on_routed: OnRouted
) -> None:
    unit = conversation.caller.view.unit or _unit_named_in(kind, name)

    async def wait_and_route() -> None:
        route = await _wait_for_route(conversation, request, kind, name, unit)
        if route is None:
            return
        if not conversation.caller.is_authorized():
            request.refuse(admission.REVOKED)
        elif request.is_open:
            on_routed(conversation, request, kind, route)

    # A client's calls to one unit keep their order, and do not wait for another unit.
    conversation.background.in_order((conversation, unit), request, wait_and_route)


def _unit_named_in(kind: ListKind, name: str) -> str | None:
    if kind is not RESOURCES:
        return names.unit_of(name)
    qualified = names.unqualify(name)
    return qualified[0] if qualified else None


async def _wait_for_route(
    conversation: Conversation, request: Request, kind: ListKind, name: str, unit: str | None
) -> Route | None:
    """Return None if the unit is not available. Raises RpcError if the name is unknown."""
    await conversation.find_workspace()
    if unit is None:
        await conversation.wait_for_catalogs()
        await conversation.wait_for_fresh_lists(kind, conversation.index.listings)
        entry = None
    else:
        entry, obstacle = await _wait_for_unit(conversation, request, kind, unit)
        if entry and obstacle:
            _record_unrouted(request, entry, kind, name)
            request.fail_unsent(entry.name, obstacle)
            return None

    routes = _look_up(conversation, kind, name) or conversation.index.unlisted_routes(kind, name)
    if len(routes) == 1:
        return routes[0]
    if entry and kind is TOOLS:
        _record_unrouted(request, entry, kind, name)
    raise _not_found(request, kind, name, routes)


async def _wait_for_unit(
    conversation: Conversation, request: Request, kind: ListKind, unit: str
) -> tuple[UnitEntry | None, str | None]:
    """Wait for the unit's list. Return its entry, and the reason if the unit cannot list."""
    while True:
        entry = conversation.entry(unit)
        obstacle = conversation.obstacle(entry) if entry else None
        if obstacle:
            return entry, obstacle.text
        backend = conversation.index.backends.get(unit)
        if backend is None:
            return entry, None
        attempt = backend.ensure_catalog(conversation.caller.workspace)
        if attempt is not None:
            await attempt.wait()
        await conversation.wait_for_fresh_lists(kind, [backend])
        if request.is_open and backend not in conversation.index.listings:
            await conversation.find_workspace()
            continue  # The unit was edited meanwhile.
        if backend.catalog:
            return entry, None
        return entry, backend.problem.text if backend.problem else "it did not start."


def _record_unrouted(request: Request, entry: UnitEntry, kind: ListKind, name: str) -> None:
    if request.is_open:
        own_name = name.removeprefix(f"{entry.name}__")[:MAX_TEXT]
        request.record_in(entry.unit_log.audit_log, None if kind is RESOURCES else own_name)


def _not_found(request: Request, kind: ListKind, name: str, routes: list[Route]) -> RpcError:
    if kind is TOOLS:
        return RpcError(INVALID_PARAMS, f"unknown tool: {name[:200]}", {"code": Code.UNKNOWN_TOOL})
    if kind is PROMPTS:
        return RpcError(INVALID_PARAMS, f"unknown prompt: {name[:200]}")
    if routes:
        choices = " or ".join(names.qualify(route.backend.name, name) for route in routes)
        cause = f"several units offer this URI; use {choices}"
        return RpcError(INVALID_PARAMS, cause, {"uri": name})
    number = INVALID_PARAMS if request.client.revision == MODERN else RESOURCE_NOT_FOUND
    return RpcError(number, "resource not found", {"uri": name})
