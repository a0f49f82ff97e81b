"""The one way in for what hosts send, whatever the transport or era. It never waits."""

from collections.abc import Callable

from msgspec import UNSET

from mcpd.catalog.listing import KINDS
from mcpd.protocol import parsing
from mcpd.protocol.messages import (
    INVALID_PARAMS,
    INVALID_REQUEST,
    METHOD_NOT_FOUND,
    Fields,
    Id,
    Message,
    RpcError,
    get,
)
from mcpd.protocol.revisions import LAST_LEGACY, MODERN, VERSION_KEY, WITH_BATCHES, ClientInfo
from mcpd.router import describing, forwarding, search, watching
from mcpd.router.background import as_rpc_error
from mcpd.router.router import Router
from mcpd.router.session import Channel, Request, Session

Handler = Callable[[Router, Request], None]

_BOTH: dict[str, Handler] = {
    "tools/call": search.call_tool,
    "prompts/get": forwarding.get_prompt,
    "resources/read": forwarding.read_resource,
    "completion/complete": forwarding.complete,
    "tasks/get": forwarding.follow_task,
    "tasks/cancel": forwarding.follow_task,
    **{kind.method: describing.list_items for kind in KINDS},
}
_LEGACY: dict[str, Handler] = _BOTH | {
    "initialize": describing.initialize,
    "ping": lambda router, request: request.answer({}),
    "logging/setLevel": watching.set_log_level,
    "resources/subscribe": watching.subscribe,
    "resources/unsubscribe": watching.unsubscribe,
    "tasks/result": forwarding.follow_task,
    "tasks/list": forwarding.list_tasks,
}
_MODERN: dict[str, Handler] = _BOTH | {
    "server/discover": describing.discover,
    "subscriptions/listen": watching.listen,
    "tasks/update": forwarding.follow_task,
}
_UNINTRODUCED = ClientInfo(LAST_LEGACY, {})


def receive(router: Router, session: Session, channel: Channel, message: Message) -> None:
    """Handle one message. If it is a request, `channel` gets its one answer, now or later."""
    ident, method = message.id, message.method
    if method is None:
        session.on_response(message)
        return
    params = message.params or {}
    if ident is UNSET or ident is None:
        _on_notification(session, method, params)
        return
    request = None
    try:
        meta, client = None, session.client
        if "_meta" in params or client is None:
            meta = _take_meta(params)
            client = _client(router, session, method, params, meta)
        handler = (_MODERN if client.revision == MODERN else _LEGACY).get(method)
        request = Request(session, channel, client, ident, method, params, meta)
        if handler is None:
            raise RpcError(METHOD_NOT_FOUND, f"method not found: {method[:200]}")
        handler(router, request)
    except Exception as error:
        if request:
            request.reject(as_rpc_error(error))
        else:
            channel.send(Message(ident, error=as_rpc_error(error).fields()))


def _take_meta(params: Fields) -> Fields | None:
    meta: Fields | None = get(params, "_meta", Fields)
    if bytes(params.pop("_meta", b"null")) != b"null" and meta is None:
        raise RpcError(INVALID_PARAMS, '"_meta" must be an object')
    return meta


def _client(
    router: Router, session: Session, method: str, params: Fields, meta: Fields | None
) -> ClientInfo:
    if not (meta and VERSION_KEY in meta):
        if method == "initialize":
            return ClientInfo.from_initialize(params)
        if session.client:
            return session.client
        if method == "ping":
            return _UNINTRODUCED
    client, caller = ClientInfo.take_from(meta or {}), session.caller
    if caller.session is None and client.capabilities != caller.client.capabilities:
        caller.client = client
        router.reindex(caller)
    return client


def _on_notification(session: Session, method: str, params: Fields) -> None:
    if method == "notifications/cancelled":
        request = session.open.get(get(params, "requestId", Id))
        if request and request.method != "initialize":
            request.cancel(get(params, "reason", str))
    elif method == "notifications/roots/list_changed":
        for backend in session.caller.backends:
            if upstream := backend.service.serving.get(session.caller):
                upstream.on_roots_changed()


def receive_batch(
    router: Router,
    session: Session,
    members: list[bytes],
    channel: Channel,
    finish: Callable[[list[Message]], None],
) -> None:
    """Split a batch. `finish` gets its responses, which may be none. Raises RpcError."""
    if session.client is None or session.client.revision != WITH_BATCHES:
        raise RpcError(INVALID_REQUEST, f"only revision {WITH_BATCHES} has batches")
    batch = _Batch(channel, finish)
    for member in members:
        try:
            message = parsing.from_client(member)
        except RpcError as error:
            batch.responses.append(error.response())
        else:
            batch.awaited += message.method is not None and message.id is not UNSET
            receive(router, session, batch, message)
    batch.abandon()


class _Batch:
    """A channel that holds responses back until the last. Anything else goes straight through."""

    def __init__(self, channel: Channel, finish: Callable[[list[Message]], None]) -> None:
        self.responses: list[Message] = []
        self.awaited = 1  # the splitting itself
        self._channel = channel
        self._finish = finish

    def send(self, message: Message) -> None:
        if message.method is None:
            self.responses.append(message)
            self.abandon()
        else:
            self._channel.send(message)

    def abandon(self) -> None:
        self.awaited -= 1
        if not self.awaited:
            self._finish(self.responses)
