"""Answers the requests by which a client asks for notifications."""

import collections
import contextlib

import msgspec

from mcpd.catalog.listing import RESOURCES, ListKind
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
from mcpd.router.caller import Watch
from mcpd.router.calls import routing
from mcpd.router.conversation import Conversation
from mcpd.router.index import Route
from mcpd.router.session import Request
from mcpd.router.units.backend import Backend
from mcpd.router.units.subscriptions import LISTS
from mcpd.supervisor.service import UnavailableError

MAX_SUBSCRIPTIONS = 4096  # Each session or stream may have this many.


def set_log_level(conversation: Conversation, request: Request) -> None:
    level = log_level(request.params, "level")
    request.session.set_client(msgspec.structs.replace(request.client, log_level=level))
    for upstream in conversation.upstreams().values():
        upstream.lower_log_level(level)
    request.answer({})


def subscribe(conversation: Conversation, request: Request) -> None:
    uri = require(request.params, "uri")
    if len(request.session.watch.resources) >= MAX_SUBSCRIPTIONS:
        raise RpcError(INVALID_PARAMS, f"a session can have {MAX_SUBSCRIPTIONS:,} subscriptions")
    routing.find_route(conversation, request, RESOURCES, uri, _subscribe_at)


def _subscribe_at(
    conversation: Conversation, request: Request, kind: ListKind, route: Route
) -> None:
    resources = request.session.watch.resources
    key = route.backend.name, route.name
    resources[key] = require(request.params, kind.key)

    async def answer() -> None:
        try:
            refused = await _sync(conversation, route.backend)
        except UnavailableError as error:
            resources.pop(key, None)
            request.fail_unsent(route.backend.name, str(error))
            return
        if route.name in refused:
            resources.pop(key, None)
            request.finish(Message(request.id, error=refused[route.name]), "error")
        else:
            request.answer({})

    conversation.background.spawn(answer, request=request)


def unsubscribe(conversation: Conversation, request: Request) -> None:
    uri = require(request.params, "uri")
    resources = request.session.watch.resources
    for key, spelled in list(resources.items()):
        if spelled == uri:
            del resources[key]
    _sync_all_soon(conversation)
    request.answer({})


def listen(conversation: Conversation, request: Request) -> None:
    wanted = get(request.params, "notifications", Fields)
    if wanted is None:
        raise RpcError(INVALID_PARAMS, '"notifications" must be an object')
    uris = get(wanted, "resourceSubscriptions", list[str]) or []
    if len(uris) > MAX_SUBSCRIPTIONS:
        raise RpcError(INVALID_PARAMS, f"a stream can have {MAX_SUBSCRIPTIONS:,} subscriptions")
    stream = _ClientStream(conversation, request, wanted)
    conversation.background.spawn(stream.acknowledge, uris, request=request)


class _ClientStream:
    """A modern client's `subscriptions/listen`. It stays open until the client cancels it."""

    def __init__(self, conversation: Conversation, request: Request, wanted: Fields) -> None:
        self._conversation = conversation
        self._request = request
        self._accepted: Json = {key: True for key in LISTS if get(wanted, key, bool)}
        # The acknowledgement must come first, so earlier notifications wait here.
        self._early = collections.deque[tuple[str, Fields]](maxlen=MAX_SUBSCRIPTIONS)
        self._watch = Watch(self._send_later, {LISTS[key] for key in self._accepted})
        self._backends: set[Backend] = set()
        self._watch_tasks(get(wanted, "taskIds", list[str]) or [])
        conversation.caller.add_watch(self._watch)
        request.on_cancel = self._end

    def _watch_tasks(self, public_ids: list[str]) -> None:
        for backend, upstream in self._conversation.upstreams().items():
            owned = {task.public_id for task in upstream.tasks.owned_by(self._conversation.caller)}
            watched = owned.intersection(public_ids)
            if watched:
                self._watch.tasks |= watched
                self._backends.add(backend)

    def _watch_resources(self, uris: list[str]) -> None:
        index = self._conversation.index
        able = index.offering("resources", "subscribe")
        for uri in uris:
            routes = self._conversation.uris.routes(index, uri)
            if len(routes) == 1 and routes[0].backend in able:
                route = routes[0]
                self._watch.resources[route.backend.name, route.name] = uri
                self._backends.add(route.backend)

    async def acknowledge(self, uris: list[str]) -> None:
        await self._conversation.wait_for_catalogs()
        self._watch_resources(uris)
        while self._backends:
            # A server that cannot start now is subscribed when it does start.
            with contextlib.suppress(UnavailableError):
                await _sync(self._conversation, self._backends.pop())
        if self._watch.resources:
            self._accepted["resourceSubscriptions"] = list(self._watch.resources.values())
        if self._watch.tasks:
            self._accepted["taskIds"] = list(self._watch.tasks)
        self._send("notifications/subscriptions/acknowledged", pack(notifications=self._accepted))
        self._watch.send = self._send
        while self._early:
            self._send(*self._early.popleft())
        self._conversation.note_cached(self._watch.lists)

    def _send_later(self, method: str, params: Fields) -> None:
        self._early.append((method, params))

    def _send(self, method: str, params: Fields) -> None:
        meta = get(params, "_meta", Fields) or {}
        meta[SUBSCRIPTION_KEY] = raw(self._request.id)
        self._request.notify(method, params | {"_meta": raw(meta)})

    def _end(self, reason: str | None) -> None:
        self._conversation.caller.remove_watch(self._watch)
        _sync_all_soon(self._conversation)


async def _sync(conversation: Conversation, backend: Backend) -> dict[str, Fields]:
    upstream = await conversation.acquire(backend)
    return await upstream.subscriptions.sync()


def _sync_all_soon(conversation: Conversation) -> None:
    for upstream in conversation.upstreams().values():
        upstream.subscriptions.sync_soon()
