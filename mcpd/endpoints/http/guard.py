"""Who may use the HTTP endpoint, and for which view. Decided before a body is read."""

import ipaddress
import os
import re
import socket
import sys
from pathlib import Path
from typing import NamedTuple
from urllib.parse import parse_qs

import structlog

from mcpd.endpoints.http.connection import Exchange, Refusal
from mcpd.endpoints.tokens import Token, TokenError, Tokens
from mcpd.router.caller import View

log = structlog.get_logger()

_PATH = re.compile(r"/mcp(?:/units/(?P<unit>[\w-]+)|/profiles/(?P<profile>[\w-]+))?/?", re.ASCII)
_CHALLENGE = 'www-authenticate: Bearer realm="mcpd"\r\n'


class Identity(NamedTuple):
    """Requests with equal identities come from the same caller, as far as anyone can tell."""

    token: Token | None  # None if the kernel vouches for the user
    view: View
    workspace: str | None


class Guard:
    def __init__(self, host: str, port: int, tokens: Tokens | None) -> None:
        names = ("localhost", "127.0.0.1", "[::1]", f"[{host}]" if ":" in host else host)
        self._hosts = {f"{name}:{port}" for name in names}
        self._origins = {f"http://{each}" for each in self._hosts}
        self._tokens = tokens

    def identify(self, exchange: Exchange, is_own_user: bool) -> Identity:
        """Raises Refusal."""
        headers = exchange.headers
        # A page in the user's browser is the same user, and DNS rebinding can bring it here.
        if headers.get("host", "").lower() not in self._hosts:
            raise Refusal(421, "the Host header must name this loopback address and port")
        if "origin" in headers and headers["origin"].lower() not in self._origins:
            raise Refusal(403, "requests from web pages are not accepted")
        token = self._authenticate(headers.get("authorization", ""), is_own_user)
        path, _, query = exchange.target.decode("latin-1").partition("?")
        if not (found := _PATH.fullmatch(path)):
            raise Refusal(404, "the paths are /mcp, /mcp/units/UNIT and /mcp/profiles/PROFILE")
        view = View(found["unit"], found["profile"])
        workspace = parse_qs(query).get("workspace", [None])[0] if query else None
        if token is None:
            return Identity(None, view, workspace)
        if view != (token.unit, token.profile) or workspace not in (None, token.workspace):
            raise Refusal(403, "this token is for another view or workspace")
        return Identity(token, view, token.workspace)

    def _authenticate(self, authorization: str, is_own_user: bool) -> Token | None:
        if self._tokens is None:
            if not is_own_user:
                raise Refusal(403, "only the user who runs this daemon may connect")
            return None
        scheme, _, secret = authorization.partition(" ")
        try:
            token = self._tokens.find(secret.strip()) if scheme.lower() == "bearer" else None
        except TokenError as error:
            log.error("refusing every token", cause=str(error))
            token = None
        if token is None:
            raise Refusal(401, "a bearer token from `mcpd token create` is needed", _CHALLENGE)
        return token

    def still_allows(self, identity: Identity) -> bool:
        try:
            return (
                not (identity.token and self._tokens) or identity.token.sha256 in self._tokens.all()
            )
        except TokenError:
            return False


def is_own_user(connection: socket.socket) -> bool:
    """Whether the other end of a loopback connection is a socket that this user holds open."""
    try:
        ends = connection.getpeername()[:2], connection.getsockname()[:2]
    except OSError:
        return False
    for table, mapped in ("tcp", ""), ("tcp6", "::ffff:"):
        file = Path("/proc/net", table)
        wanted = [_as_in_proc(host if ":" in host else mapped + host, port) for host, port in ends]
        for line in file.read_text().splitlines() if file.exists() else ():
            fields = line.split()
            # A closed socket lingers with inode 0 and uid 0, whoever made it.
            if fields[1:3] == wanted and fields[9] != "0":
                return int(fields[7]) == os.getuid()
    return False


def _as_in_proc(host: str, port: int) -> str:
    packed = ipaddress.ip_address(host).packed
    words = (int.from_bytes(packed[at : at + 4], sys.byteorder) for at in range(0, len(packed), 4))
    return "".join(f"{word:08X}" for word in words) + f":{port:04X}"
