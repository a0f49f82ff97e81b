"""Finds the caller and the session of each HTTP request, and hands its message to the router.

A legacy client has one session, which `initialize` opens and `Mcp-Session-Id` names. A modern
client has no lasting session: each request gets its own, and requests with equal identities share
one caller. The endpoint owns these callers and sessions. It drops a client that has been idle for
too long, whose token is revoked, or whose process has ended.
"""

import functools
import secrets
from collections.abc import Callable
from dataclasses import dataclass, field

from msgspec import UNSET

from mcpd.approvals.history import History
from mcpd.confine import workspace
from mcpd.daemon import metrics
from mcpd.daemon.http.access import METRICS, AccessControl, Identity
from mcpd.daemon.http.channels import GetStream, PostResponse
from mcpd.daemon.http.connection import Exchange, HttpError
from mcpd.daemon.http.peer_identity import PeerIdentity
from mcpd.loader.reloader import Reloader
from mcpd.protocol import parsing
from mcpd.protocol.headers import check_envelope
from mcpd.protocol.messages import Fields, Message, RpcError, encode, get
from mcpd.protocol.revisions import LEGACY, VERSION_KEY
from mcpd.router import dispatch
from mcpd.router.caller import Caller
from mcpd.router.router import Router
from mcpd.router.session import Session

MAX_CLIENTS = 1024


@dataclass(eq=False)
class _Client:
    """This is a legacy session, or all the modern requests of one identity."""

    identity: Identity
    caller: Caller
    idle: int = 0  # This counts ticks, which are a second apart.
    get_stream: GetStream = field(default_factory=GetStream)
    sessions: set[Session] = field(default_factory=set)  # A legacy client has exactly one.

    @property
    def is_busy(self) -> bool:
        return self.get_stream.is_open or any(session.open for session in self.sessions)


class Endpoint:
    def __init__(
        self, router: Router, reloader: Reloader, access: AccessControl, session_timeout: float
    ) -> None:
        self._router = router
        self._reloader = reloader
        self._access = access
        self._session_timeout = session_timeout
        self._clients: dict[str | Identity, _Client] = {}  # by session id or identity

    @property
    def has_clients(self) -> bool:
        return bool(self._clients)

    def admit(self, exchange: Exchange, peer: PeerIdentity) -> None:
        identity = self._access.identify(exchange, peer)
        if exchange.target.partition(b"?")[0] == METRICS.encode():
            if exchange.method != "GET":
                raise HttpError(405, "metrics are read with GET", "allow: GET\r\n")
            exchange.handle = lambda: exchange.respond(
                200, metrics.expose(self._router, identity.view), metrics.CONTENT_TYPE
            )
        elif exchange.method == "POST":
            kind = exchange.headers.get("content-type", "").partition(";")[0]
            if kind.strip().lower() != "application/json":
                raise HttpError(415, "the Content-Type must be application/json")
            exchange.handle = lambda: self._post(exchange, identity, peer)
        elif exchange.method in ("GET", "DELETE") and "mcp-session-id" in exchange.headers:
            exchange.handle = lambda: self._get_or_delete(exchange, identity)
        else:
            raise HttpError(
                405, "without a legacy session, only POST is allowed", "allow: POST\r\n"
            )

    def tick(self) -> None:
        for key, client in list(self._clients.items()):
            client.idle = 0 if client.is_busy else client.idle + 1
            expired = client.idle - 1 > self._session_timeout
            if expired or not self._access.still_allows(client.identity):
                self._drop(key)

    def close(self) -> None:
        for key in list(self._clients):
            self._drop(key)

    def _drop(self, key: str | Identity) -> None:
        client = self._clients.pop(key)
        client.get_stream.abandon()
        for session in list(client.sessions):
            session.close()
        self._router.dismiss(client.caller)

    def _get_or_delete(self, exchange: Exchange, identity: Identity) -> None:
        client = self._legacy_client(exchange, identity)
        if exchange.method == "DELETE":
            self._drop(exchange.headers["mcp-session-id"])
            exchange.respond(200)
        elif exchange.accepts_streams:
            client.get_stream.open(exchange)
        else:
            raise HttpError(406, "a GET must accept text/event-stream")

    def _post(self, exchange: Exchange, identity: Identity, peer: PeerIdentity) -> None:
        if not self._access.accepts(identity.token):  # The body can come long after the head.
            raise HttpError(401, "this token has been revoked")
        body = b"".join(exchange.body)
        exchange.body = []
        try:
            batch = parsing.split_batch(body)
            if batch is not None:
                client = self._legacy_client(exchange, identity)
                [session] = client.sessions
                reply = PostResponse(exchange, client.get_stream)
                dispatch.receive_batch(self._router, session, batch, reply, reply.send_batch)
                return
            message = parsing.from_client(body)
        except RpcError as error:
            known = self._clients.get(exchange.headers.get("mcp-session-id", ""))
            if known:
                for each in known.sessions:
                    each.on_unreadable(error)
            exchange.respond(400, encode(error.response()))
            return
        meta: Fields = get(message.params, "_meta", Fields) or {}
        is_legacy_header = exchange.headers.get("mcp-protocol-version", LEGACY[0]) in LEGACY
        is_legacy = VERSION_KEY not in meta
        if is_legacy and message.method == "initialize" and message.id is not UNSET:
            self._after_refresh(exchange, lambda: self._initialize(exchange, identity, message))
        elif is_legacy and (is_legacy_header or "mcp-session-id" in exchange.headers):
            client = self._legacy_client(exchange, identity)
            [session] = client.sessions
            self._relay(exchange, session, message, PostResponse(exchange, client.get_stream))
        else:
            # Every window of a client has the same token, so only their processes tell them apart.
            if not identity.client and (identity.token is None or peer.is_visible):
                identity = identity._replace(client=peer.process)
            if identity in self._clients:
                self._post_modern(exchange, identity, message, meta)
            else:
                post = functools.partial(self._post_modern, exchange, identity, message, meta)
                self._after_refresh(exchange, post)

    def _after_refresh(self, exchange: Exchange, handle: Callable[[], None]) -> None:
        """A new client must see every edit that was saved before it came."""

        async def refresh_and_handle() -> None:
            await self._reloader.refresh()
            try:
                if not exchange.done:  # The connection may have ended meanwhile.
                    handle()
            except HttpError as error:
                exchange.refuse(error)
            except Exception:
                exchange.connection.close()
                raise

        self._router.background.spawn(refresh_and_handle)

    def _relay(
        self, exchange: Exchange, session: Session, message: Message, reply: PostResponse
    ) -> None:
        dispatch.receive(self._router, session, reply, message)
        if message.method is None or message.id is UNSET:
            exchange.respond(202)

    def _initialize(self, exchange: Exchange, identity: Identity, message: Message) -> None:
        key = secrets.token_urlsafe(24)
        client = self._new_client(key, identity)
        session = Session(client.caller, client.get_stream)
        client.sessions.add(session)
        exchange.extra_headers += f"mcp-session-id: {key}\r\n"
        self._relay(exchange, session, message, PostResponse(exchange, client.get_stream))
        if session.client is None:
            self._drop(key)

    def _legacy_client(self, exchange: Exchange, identity: Identity) -> _Client:
        key = exchange.headers.get("mcp-session-id")
        if key is None:
            raise HttpError(400, "the Mcp-Session-Id header is missing; send initialize first")
        client = self._clients.get(key)
        if client is None or client.identity != identity:
            raise HttpError(404, "this session has ended; send initialize again")
        if exchange.headers.get("mcp-protocol-version", LEGACY[0]) not in LEGACY:
            raise HttpError(400, f"a session's MCP-Protocol-Version is one of {', '.join(LEGACY)}")
        client.idle = 0
        return client

    def _post_modern(
        self, exchange: Exchange, identity: Identity, message: Message, meta: Fields
    ) -> None:
        client = self._clients.get(identity) or self._new_client(identity, identity)
        client.idle = 0
        reply = PostResponse(exchange, None)
        if message.id is not UNSET:
            try:
                check_envelope(message, meta, exchange.headers)
            except RpcError as error:
                reply.send(Message(message.id, error=error.fields()))
                return
        session = Session(client.caller, reply, exchange.headers)
        client.sessions.add(session)

        def end() -> None:  # A modern client cancels a request by closing its stream.
            client.sessions.discard(session)
            session.close()

        exchange.on_end = end
        self._relay(exchange, session, message, reply)

    def _history_of(self, identity: Identity) -> History:
        """A modern client cannot notice that it was dropped, so its history outlasts that."""
        if identity.token:
            # One conversation can run a process for each request, so it follows the token.
            key = f"token:{identity.token.name}:{identity.token.created.isoformat()}"
            return self._router.histories.join(key, key)
        key = f"http:{identity.client}:{identity.view}:{identity.workspace}"
        return self._router.histories.join(key, identity.client)

    def _new_client(self, key: str | Identity, identity: Identity) -> _Client:
        writers = self._router.registry.snapshot.system.writers
        try:
            self._router.check(identity.view)
            chosen = identity.workspace
            folder = workspace.chosen(chosen, writers) if chosen else None
            self._router.registry.workspace_links.note(chosen, writers)
        except RpcError as error:
            raise HttpError(404, str(error)) from None
        except ValueError as error:
            raise HttpError(400, str(error)) from None
        if len(self._clients) >= MAX_CLIENTS:
            raise HttpError(503, f"there are {MAX_CLIENTS} sessions already; end some with DELETE")
        is_legacy = isinstance(key, str)
        caller = Caller(
            identity.view,
            folder,
            # A token's holder must not choose a workspace, because that would widen the token.
            may_ask_roots=is_legacy and identity.token is None and identity.workspace is None,
            history=None if is_legacy else self._history_of(identity),
            is_authorized=lambda: self._access.accepts(identity.token),
        )
        self._router.admit(caller)
        self._clients[key] = client = _Client(identity, caller)
        return client
