"""The requests that go to a server. Each is routed here, and then meets the rules."""

from collections.abc import Callable

from mcpd.audit.records import MAX_TEXT
from mcpd.base.errors import Code
from mcpd.catalog.listing import PROMPTS, RESOURCES, TOOLS, Kind
from mcpd.protocol.capabilities import WITH_TASKS
from mcpd.protocol.headers import check_arguments
from mcpd.protocol.messages import (
    INVALID_PARAMS,
    METHOD_NOT_FOUND,
    MISSING_CAPABILITY,
    RESOURCE_NOT_FOUND,
    Fields,
    RpcError,
    get,
    pack,
    put_last,
    raw,
    require,
)
from mcpd.protocol.revisions import LAST_LEGACY, MODERN, OLDEST, TASKS_EXTENSION, declares
from mcpd.router import admission, consent, names, parking, tasks, uris
from mcpd.router.call import Call, not_sent
from mcpd.router.caller import Caller
from mcpd.router.entry import Entry
from mcpd.router.index import Index, Route
from mcpd.router.router import Router
from mcpd.router.session import Request

Proceed = Callable[[Request, Route], None]


def call_tool(router: Router, request: Request) -> None:
    resolve(router, request, TOOLS, require(request.params, "name"), _call_tool)


def get_prompt(router: Router, request: Request) -> None:
    resolve(router, request, PROMPTS, require(request.params, "name"), _by_key(PROMPTS))


def read_resource(router: Router, request: Request) -> None:
    resolve(router, request, RESOURCES, require(request.params, "uri"), _by_key(RESOURCES))


def complete(router: Router, request: Request) -> None:
    reference = get(request.params, "ref", Fields) or {}
    kind = PROMPTS if get(reference, "type", str) == "ref/prompt" else RESOURCES

    def proceed(request: Request, route: Route) -> None:
        listing = route.backend.listing_for(request.caller)
        said = listing.greeting if listing else None
        # The oldest revision had completions, but no capability for them.
        if said and said.revision != OLDEST and not said.offers("completions"):
            request.answer(pack(completion={"values": []}))
            return
        put_last(reference, kind.key, route.name)
        _dispatch(request, route, kind, request.params | {"ref": raw(reference)})

    resolve(router, request, kind, require(reference, kind.key), proceed)


def _by_key(kind: Kind) -> Proceed:
    def proceed(request: Request, route: Route) -> None:
        put_last(params := dict(request.params), kind.key, route.name)
        _dispatch(request, route, kind, params)

    return proceed


def _call_tool(request: Request, route: Route) -> None:
    if "task" in request.params and not (
        request.client.revision == LAST_LEGACY and route.task_support in ("optional", "required")
    ):
        raise RpcError(METHOD_NOT_FOUND, f"{route.name} cannot be run as a task")
    if route.mirrors and request.session.headers is not None:
        check_arguments(route.mirrors, request.params, request.session.headers)
    params = request.params.copy()
    if route.task_support == "required":
        params.setdefault("task", raw({}))
    put_last(params, "name", route.name)
    _dispatch(request, route, TOOLS, params)


def _dispatch(request: Request, route: Route, kind: Kind, params: Fields) -> None:
    request.record_in(route.backend.audit_log, route.name[:MAX_TEXT] if "name" in params else None)
    index = request.session.caller.index
    assert index
    if route.refusal:
        request.refuse(route.refusal)
        return
    if "requestState" in params and parking.resume(request):
        return
    call = Call(request, route, kind, params)
    if "requestState" in params or "inputResponses" in params:
        consent.take_over(call)
    admission.admit(call, index)


def resolve(router: Router, request: Request, kind: Kind, name: str, proceed: Proceed) -> None:
    """Find who offers `name`, then proceed. Only a miss waits, for lists that are on their way."""
    caller = request.session.caller
    index = caller.index or router.index(caller)
    if len(found := _lookup(index, caller, kind, name)) == 1:
        backend = found[0].backend
        awaits_roots = caller.may_ask_roots and (backend.workspace or backend.unit.project)
        if index.listings[backend] and not awaits_roots:
            proceed(request, found[0])
            return
    unit = caller.view.unit or _unit_named_in(kind, name)
    router.background.in_turn(
        (caller, unit), request, lambda: _resolve_slowly(router, request, kind, name, unit, proceed)
    )


def _lookup(index: Index, caller: Caller, kind: Kind, name: str) -> list[Route]:
    if kind is RESOURCES:
        return uris.routes(index, caller, name)
    route = (index.tools if kind is TOOLS else index.prompts).get(name)
    return [route] if route else []


def _unit_named_in(kind: Kind, name: str) -> str | None:
    if kind is not RESOURCES:
        return names.unit_of(name)
    qualified = names.unqualify(name)
    return qualified[0] if qualified else None


async def _resolve_slowly(
    router: Router, request: Request, kind: Kind, name: str, unit: str | None, proceed: Proceed
) -> None:
    caller = request.caller
    await router.find_workspace(caller)
    entry = router.entries(caller.view).get(unit or "")

    def fail(entry: Entry, cause: str) -> None:
        if request.is_open:
            tool = name.removeprefix(f"{entry.name}__")[:MAX_TEXT]
            request.record_in(entry.unit_log.audit_log, None if kind is RESOURCES else tool)
            request.fail(not_sent(entry.name, cause))

    if entry and (obstacle := router.obstacle(entry, caller)):
        fail(entry, obstacle.text)
        return
    if entry and (backend := router.index(caller).backends.get(entry.name)):
        if (attempt := backend.cataloguing()) is not None:
            await attempt.wait()
        await router.await_fresh(caller, kind, [backend])
        if request.is_open and backend not in router.index(caller).listings:  # edited meanwhile
            await _resolve_slowly(router, request, kind, name, unit, proceed)
            return
        if not backend.catalogue:
            fail(entry, backend.problem.text if backend.problem else "it did not start.")
            return
    elif unit is None:
        await router.await_catalogues(caller)
        await router.await_fresh(caller, kind, list(router.index(caller).listings))

    index = router.index(caller)
    found = _lookup(index, caller, kind, name) or index.unlisted(kind, name)
    if len(found) != 1:
        if entry and kind is TOOLS and request.is_open:
            request.record_in(
                entry.unit_log.audit_log, name.removeprefix(f"{entry.name}__")[:MAX_TEXT]
            )
        raise _not_found(request, kind, name, found)
    if not caller.is_authorized():
        request.refuse(admission.REVOKED)
    elif request.is_open:
        proceed(request, found[0])


def _not_found(request: Request, kind: Kind, name: str, found: list[Route]) -> RpcError:
    if kind is TOOLS:
        return RpcError(INVALID_PARAMS, f"unknown tool: {name[:200]}", {"code": Code.UNKNOWN_TOOL})
    if kind is PROMPTS:
        return RpcError(INVALID_PARAMS, f"unknown prompt: {name[:200]}")
    if found:
        choices = " or ".join(names.qualify(route.backend.name, name) for route in found)
        return RpcError(
            INVALID_PARAMS, f"several units offer this URI; use {choices}", {"uri": name}
        )
    code = INVALID_PARAMS if request.client.revision == MODERN else RESOURCE_NOT_FOUND
    return RpcError(code, "resource not found", {"uri": name})


def follow_task(router: Router, request: Request) -> None:
    """tasks/get, tasks/result, tasks/update and tasks/cancel: to the instance that has the task."""
    client = request.client
    if client.revision == MODERN and not declares(
        client.capabilities, "extensions", TASKS_EXTENSION
    ):
        needed = {"requiredCapabilities": WITH_TASKS}
        raise RpcError(
            MISSING_CAPABILITY, "the request does not declare the Tasks extension", needed
        )
    task = tasks.find(request.caller, request.params)
    put_last(params := dict(request.params), "taskId", task.own_id)
    Call(request, Route(task.upstream.backend, task.own_id), TOOLS, params).send(task.upstream)


def list_tasks(router: Router, request: Request) -> None:
    """Task by task, because a shared server's own list would show other hosts' tasks."""

    async def answer() -> None:
        states = []
        for task in list(request.caller.tasks.values()):
            if state := await task.state():
                tasks.publish_ids(state, task.upstream)
                states.append(state)
        request.answer(pack(tasks=states))

    router.background.spawn(answer, request=request)
