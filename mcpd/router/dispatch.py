"""The one way in for what clients send, whatever the transport or the era. It never waits."""

from collections.abc import Callable

from msgspec import UNSET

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
from mcpd.router import handshake, lists, notifications
from mcpd.router.background import as_rpc_error
from mcpd.router.caller import Channel
from mcpd.router.calls import routing, task_requests
from mcpd.router.conversation import Conversation
from mcpd.router.router import Router
from mcpd.router.search import requests as search
from mcpd.router.search import tools as search_tools
from mcpd.router.session import Request, Session

RequestHandler = Callable[[Conversation, Request], None]


def _ping(conversation: Conversation, request: Request) -> None:
    request.answer({})


def _list_tools(conversation: Conversation, request: Request) -> None:
    lists.list_items(conversation, request, search_tools.page)


_BOTH_ERAS: dict[str, RequestHandler] = {
    "tools/call": routing.route_tool,
    "prompts/get": routing.route_prompt,
    "resources/read": routing.route_resource,
    "completion/complete": routing.route_completion,
    "tools/list": _list_tools,
    "prompts/list": lists.list_items,
    "resources/list": lists.list_items,
    "resources/templates/list": lists.list_items,
    "tasks/get": task_requests.forward,
    "tasks/cancel": task_requests.forward,
}
_LEGACY: dict[str, RequestHandler] = _BOTH_ERAS | {
    "initialize": handshake.initialize,
    "ping": _ping,
    "logging/setLevel": notifications.set_log_level,
    "resources/subscribe": notifications.subscribe,
    "resources/unsubscribe": notifications.unsubscribe,
    "tasks/result": task_requests.forward,
    "tasks/list": task_requests.list_tasks,
}
_MODERN: dict[str, RequestHandler] = _BOTH_ERAS | {
    "server/discover": handshake.discover,
    "subscriptions/listen": notifications.listen,
    "tasks/update": task_requests.forward,
}
_BEFORE_INITIALIZE = ClientInfo(LAST_LEGACY, {})


def receive(router: Router, session: Session, channel: Channel, message: Message) -> None:
    """Handle one message of an admitted caller. A request's one answer goes to `channel`."""
    ident, method = message.id, message.method
    if method is None:
        session.on_response(message)
        return
    params = message.params or {}
    if ident is UNSET or ident is None:
        _on_notification(router, session, method, params)
        return
    request = None
    try:
        conversation = router.conversations[session.caller]
        meta, client = None, session.client
        if "_meta" in params or client is None:
            meta = _take_meta(params)
            client = _identify_client(conversation, session, method, params, meta)
        request = Request(session, channel, client, ident, method, params, meta)
        handlers = _MODERN if client.revision == MODERN else _LEGACY
        handler = handlers.get(method)
        if handler is None:
            raise RpcError(METHOD_NOT_FOUND, f"method not found: {method[:200]}")
        if conversation.index.is_searched and method == "tools/call":
            handler = search.handle_call
        handler(conversation, request)
    except Exception as error:
        if request:
            request.reject(as_rpc_error(error))
        else:
            channel.send(Message(ident, error=as_rpc_error(error).fields()))


def _take_meta(params: Fields) -> Fields | None:
    meta: Fields | None = get(params, "_meta", Fields)
    written = params.pop("_meta", b"null")
    if meta is None and bytes(written) != b"null":
        raise RpcError(INVALID_PARAMS, '"_meta" must be an object')
    return meta


def _identify_client(
    conversation: Conversation, session: Session, method: str, params: Fields, meta: Fields | None
) -> ClientInfo:
    """A modern client describes itself in each request, and a legacy one in `initialize`."""
    if not (meta and VERSION_KEY in meta):
        if method == "initialize":
            return ClientInfo.from_initialize(params)
        if session.client:
            return session.client
        if method == "ping":
            return _BEFORE_INITIALIZE
    client = ClientInfo.take_from(meta or {})
    caller = session.caller
    if caller.session is None and client.capabilities != caller.client.capabilities:
        caller.set_client(client)
        conversation.reindex()
    return client


def _on_notification(router: Router, session: Session, method: str, params: Fields) -> None:
    if method == "notifications/cancelled":
        request = session.open.get(get(params, "requestId", Id))
        if request and request.method != "initialize":
            request.cancel(get(params, "reason", str))
    elif method == "notifications/roots/list_changed":
        for upstream in router.conversations[session.caller].upstreams().values():
            upstream.on_roots_changed()


def receive_batch(
    router: Router,
    session: Session,
    members: list[bytes],
    channel: Channel,
    finish: Callable[[list[Message]], None],
) -> None:
    """Handle each member of a batch. `finish` gets all responses, if any. Raises RpcError."""
    if session.client is None or session.client.revision != WITH_BATCHES:
        raise RpcError(INVALID_REQUEST, f"only revision {WITH_BATCHES} has batches")
    batch = _BatchChannel(channel, finish)
    batch.expect_response()  # This keeps the batch open until every member has been read.
    for member in members:
        try:
            message = parsing.from_client(member)
        except RpcError as error:
            batch.expect_response()
            batch.send(error.response())
            continue
        if message.method is not None and message.id is not UNSET:
            batch.expect_response()
        receive(router, session, batch, message)
    batch.abandon()


class _BatchChannel:
    """It holds responses back until the last has come. Other messages go through at once."""

    def __init__(self, channel: Channel, finish: Callable[[list[Message]], None]) -> None:
        self._channel = channel
        self._finish = finish
        self._responses: list[Message] = []
        self._expected = 0

    def expect_response(self) -> None:
        self._expected += 1

    def send(self, message: Message) -> None:
        if message.method is None:
            self._responses.append(message)
            self.abandon()
        else:
            self._channel.send(message)

    def abandon(self) -> None:
        self._expected -= 1
        if self._expected == 0:
            self._finish(self._responses)
