"""The requests by which a host asks for notifications."""

import collections
import contextlib

import msgspec

from mcpd.catalog.listing import RESOURCES
from mcpd.protocol.messages import (
    INVALID_PARAMS,
    Fields,
    Json,
    Message,
    RpcError,
    get,
    pack,
    raw,
    require,
)
from mcpd.protocol.revisions import SUBSCRIPTION_KEY, log_level
from mcpd.router import uris
from mcpd.router.backend import Backend
from mcpd.router.call import not_sent
from mcpd.router.caller import Caller, Watch
from mcpd.router.forwarding import resolve
from mcpd.router.index import Route
from mcpd.router.router import Router
from mcpd.router.session import Request
from mcpd.router.subscriptions import LISTS
from mcpd.supervisor.service import UnavailableError

MAX_SUBSCRIPTIONS = 4096  # for each session or stream


def set_log_level(router: Router, request: Request) -> None:
    level, caller = log_level(request.params, "level"), request.caller
    request.session.client = caller.client = msgspec.structs.replace(
        request.client, log_level=level
    )
    for backend in caller.backends:
        if upstream := backend.service.serving.get(caller):
            upstream.lower_log_level(level)
    request.answer({})


def subscribe(router: Router, request: Request) -> None:
    spelled, resources = require(request.params, "uri"), request.session.watch.resources
    if len(resources) >= MAX_SUBSCRIPTIONS:
        raise RpcError(INVALID_PARAMS, f"a session can have {MAX_SUBSCRIPTIONS:,} subscriptions")

    async def answer(route: Route) -> None:
        try:
            refused = await _sync(route.backend, request.caller)
        except UnavailableError as error:
            request.fail(not_sent(route.backend.name, str(error)))
        else:
            if route.name not in refused:
                request.answer({})
                return
            request.finish(Message(request.id, error=refused[route.name]), "error")
        resources.pop((route.backend.name, route.name), None)

    def proceed(request: Request, route: Route) -> None:
        resources[route.backend.name, route.name] = spelled
        router.background.spawn(answer, route, request=request)

    resolve(router, request, RESOURCES, spelled, proceed)


def unsubscribe(router: Router, request: Request) -> None:
    spelled, resources = require(request.params, "uri"), request.session.watch.resources
    for key in [key for key in resources if resources[key] == spelled]:
        del resources[key]
    _sync_all_soon(request.caller)
    request.answer({})


def listen(router: Router, request: Request) -> None:
    wanted, caller = get(request.params, "notifications", Fields), request.caller
    if wanted is None:
        raise RpcError(INVALID_PARAMS, '"notifications" must be an object')
    spellings = get(wanted, "resourceSubscriptions", list[str]) or []
    if len(spellings) > MAX_SUBSCRIPTIONS:
        raise RpcError(INVALID_PARAMS, f"a stream can have {MAX_SUBSCRIPTIONS:,} subscriptions")
    granted: Json = {key: True for key in LISTS if get(wanted, key, bool)}
    early = collections.deque[tuple[str, Fields]](maxlen=MAX_SUBSCRIPTIONS)  # before the first word
    watch = Watch(
        lambda method, params: early.append((method, params)), {LISTS[key] for key in granted}
    )
    watch.tasks = caller.tasks.keys() & (get(wanted, "taskIds", list[str]) or ())

    def send(method: str, params: Fields) -> None:
        meta = (get(params, "_meta", Fields) or {}) | {SUBSCRIPTION_KEY: raw(request.id)}
        request.notify(method, params | {"_meta": raw(meta)})

    def end(reason: str | None) -> None:
        with contextlib.suppress(ValueError):  # the caller may have been dismissed
            caller.watches.remove(watch)
        _sync_all_soon(caller)

    async def acknowledge() -> None:
        await router.await_catalogues(caller)
        index = router.index(caller)
        backends = {caller.tasks[i].upstream.backend for i in watch.tasks if i in caller.tasks}
        able = index.offering("resources", "subscribe")
        for spelled in spellings:
            found = uris.routes(index, caller, spelled)
            if len(found) == 1 and found[0].backend in able:
                watch.resources[found[0].backend.name, found[0].name] = spelled
                backends.add(found[0].backend)
        for backend in backends:
            with contextlib.suppress(UnavailableError):  # it is subscribed when it does start
                await _sync(backend, caller)
        chosen = {"resourceSubscriptions": [*watch.resources.values()], "taskIds": [*watch.tasks]}
        accepted = granted | {key: value for key, value in chosen.items() if value}
        send("notifications/subscriptions/acknowledged", pack(notifications=accepted))
        watch.send = send
        while early:
            send(*early.popleft())
        caller.listed |= watch.lists

    caller.watches.append(watch)
    request.on_cancel = end
    router.background.spawn(acknowledge, request=request)


async def _sync(backend: Backend, caller: Caller) -> dict[str, Fields]:
    upstream = await backend.acquire(caller)
    return await upstream.subscriptions.sync()


def _sync_all_soon(caller: Caller) -> None:
    for backend in caller.backends:
        if upstream := backend.service.serving.get(caller):
            upstream.subscriptions.sync_soon()
