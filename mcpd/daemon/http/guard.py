"""Who may use the HTTP endpoint, and for which view. Decided before a body is read."""

import functools
import re
from typing import NamedTuple
from urllib.parse import parse_qsl

import structlog

from mcpd.base.json_store import StoreError
from mcpd.daemon.http.connection import Exchange, Refusal
from mcpd.daemon.http.peer_identity import PeerIdentity, has_ended
from mcpd.daemon.tokens import BearerTokens, Token
from mcpd.router.caller import View

log = structlog.get_logger()

METRICS = "/metrics"

_PATH = re.compile(r"/mcp(?:/units/(?P<unit>[\w-]+)|/profiles/(?P<profile>[\w-]+))?/?", re.ASCII)
_CHALLENGE = 'www-authenticate: Bearer realm="mcpd"\r\n'


class Identity(NamedTuple):
    """Requests with equal identities come from the same caller, as far as anyone can tell."""

    token: Token | None  # None if the kernel vouches for the user
    view: View
    workspace: str | None
    host: str = ""  # tells apart the clients that have no session


class Guard:
    def __init__(self, host: str, port: int, tokens: BearerTokens | None) -> None:
        names = ("localhost", "127.0.0.1", "[::1]", f"[{host}]" if ":" in host else host)
        self._hosts = {f"{name}:{port}" for name in names}
        self._origins = {f"http://{each}" for each in self._hosts}
        self._tokens = tokens

    def identify(self, exchange: Exchange, neighbour: PeerIdentity) -> Identity:
        """Raises Refusal."""
        headers = exchange.headers
        # A page in the user's browser is the same user, and DNS rebinding can bring it here.
        if headers.get("host", "").lower() not in self._hosts:
            raise Refusal(421, "the Host header must name this loopback address and port")
        if "origin" in headers and headers["origin"].lower() not in self._origins:
            raise Refusal(403, "requests from web pages are not accepted")
        token = self._authenticate(headers.get("authorization", ""), neighbour)
        return _identity(token, exchange.target)

    def _authenticate(self, authorization: str, neighbour: PeerIdentity) -> Token | None:
        if self._tokens is None:
            if not neighbour.is_own_user:
                raise Refusal(403, "only the user who runs this daemon may connect")
            return None
        scheme, _, secret = authorization.partition(" ")
        try:
            token = self._tokens.find(secret.strip()) if scheme.lower() == "bearer" else None
        except StoreError as error:
            log.error("refusing every token", cause=str(error))
            token = None
        if token is None:
            raise Refusal(401, "a bearer token from `mcpd token create` is needed", _CHALLENGE)
        return token

    def still_allows(self, identity: Identity) -> bool:
        return not has_ended(identity.host) and self.honours(identity.token)

    def honours(self, token: Token | None) -> bool:
        """False once the token is revoked."""
        try:
            return not (token and self._tokens) or token.sha256 in self._tokens.all()
        except StoreError:
            return False


@functools.lru_cache(64)
def _identity(token: Token | None, target: bytes) -> Identity:
    """Raises Refusal."""
    path, _, query = target.decode("latin-1").partition("?")
    if path == METRICS:
        return Identity(token, View(token.unit, token.profile) if token else View(), None)
    if not (found := _PATH.fullmatch(path)):
        raise Refusal(404, "the paths are /mcp, /mcp/units/UNIT and /mcp/profiles/PROFILE")
    view = View(found["unit"], found["profile"])
    asked = dict(parse_qsl(query)) if query else {}
    workspace = asked.get("workspace")
    name = f"named:{asked['host']}" if "host" in asked else ""
    if token is None:
        return Identity(None, view, workspace, name)
    if view != (token.unit, token.profile) or workspace not in (None, token.workspace):
        raise Refusal(403, "this token is for another view or workspace")
    return Identity(token, view, token.workspace, name)
