"""Decides who may use the HTTP endpoint, and for which view, before a body is read."""

import functools
import re
from typing import NamedTuple
from urllib.parse import parse_qsl

import structlog

from mcpd.base.json_store import StoreError
from mcpd.base.processes import has_ended
from mcpd.daemon.http.connection import Exchange, HttpError
from mcpd.daemon.http.peer_identity import PeerIdentity
from mcpd.daemon.tokens import BearerTokens, Token
from mcpd.router.caller import ClientView

log = structlog.get_logger()

METRICS = "/metrics"

_PATH = re.compile(r"/mcp(?:/units/(?P<unit>[\w-]+)|/profiles/(?P<profile>[\w-]+))?/?", re.ASCII)
_CHALLENGE = 'www-authenticate: Bearer realm="mcpd"\r\n'


class Identity(NamedTuple):
    """Requests with equal identities come from the same caller, as far as anyone can tell."""

    token: Token | None  # It is None if the kernel has shown that this is the same user.
    view: ClientView
    workspace: str | None
    client: str = ""  # This tells apart the clients that have no session.


class AccessControl:
    def __init__(self, host: str, port: int, tokens: BearerTokens | None) -> None:
        """`host` is written as in a URL, so an IPv6 address has brackets."""
        names = ("localhost", "127.0.0.1", "[::1]", host)
        self._hosts = {f"{name}:{port}" for name in names}
        self._origins = {f"http://{each}" for each in self._hosts}
        self._tokens = tokens

    def identify(self, exchange: Exchange, peer: PeerIdentity) -> Identity:
        """Raises HttpError."""
        headers = exchange.headers
        # A page in the user's browser runs as the same user, and DNS rebinding can bring it here.
        if headers.get("host", "").lower() not in self._hosts:
            raise HttpError(421, "the Host header must name this loopback address and port")
        if "origin" in headers and headers["origin"].lower() not in self._origins:
            raise HttpError(403, "requests from web pages are not accepted")
        token = self._authenticate(headers.get("authorization", ""), peer)
        return _identity(token, exchange.target)

    def _authenticate(self, authorization: str, peer: PeerIdentity) -> Token | None:
        if self._tokens is None:
            if not peer.is_own_user:
                raise HttpError(403, "only the user who runs this daemon may connect")
            return None
        scheme, _, secret = authorization.partition(" ")
        token = None
        try:
            if scheme.lower() == "bearer":
                token = self._tokens.find(secret.strip())
        except StoreError as error:
            log.error("refusing every token", cause=str(error))
        if token is None:
            raise HttpError(401, "a bearer token from `mcpd token create` is needed", _CHALLENGE)
        return token

    def still_allows(self, identity: Identity) -> bool:
        return not has_ended(identity.client) and self.accepts(identity.token)

    def accepts(self, token: Token | None) -> bool:
        """Return False once the token is revoked."""
        if token is None or self._tokens is None:
            return True
        try:
            return token.sha256 in self._tokens.all()
        except StoreError:
            return False


@functools.lru_cache(64)
def _identity(token: Token | None, target: bytes) -> Identity:
    """Raises HttpError."""
    path, _, query = target.decode("latin-1").partition("?")
    if path == METRICS:
        return Identity(
            token, ClientView(token.unit, token.profile) if token else ClientView(), None
        )
    found = _PATH.fullmatch(path)
    if not found:
        raise HttpError(404, "the paths are /mcp, /mcp/units/UNIT and /mcp/profiles/PROFILE")
    view = ClientView(found["unit"], found["profile"])
    asked = dict(parse_qsl(query))
    workspace = asked.get("workspace")
    name = f"named:{asked['host']}" if "host" in asked else ""
    if token is None:
        return Identity(None, view, workspace, name)
    if view != (token.unit, token.profile) or workspace not in (None, token.workspace):
        raise HttpError(403, "this token is for another view or workspace")
    return Identity(token, view, token.workspace, name)
