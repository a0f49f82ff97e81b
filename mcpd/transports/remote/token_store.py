"""This module stores a unit's OAuth sign-in, and obtains and revokes its tokens."""

import base64
import contextlib
import re
import time
from collections.abc import AsyncIterator
from typing import Annotated
from urllib.parse import quote

import httpx2
import msgspec
import trio

from mcpd.base import files
from mcpd.base.errors import Code
from mcpd.base.paths import Paths
from mcpd.secrets.store import SIGN_IN, SecretError, SecretStore
from mcpd.transports.remote.errors import ExchangeError, TokenRefusedError
from mcpd.transports.remote.http_client import HttpClient

_RENEW_AT = 0.9  # A token is renewed after this part of its lifetime.
_LOCK_POLL = 0.02
# These errors pass, so they must not end a sign-in.
_TEMPORARY_ERRORS = "temporarily_unavailable", "server_error", "slow_down"


class OAuthClient(msgspec.Struct, frozen=True):
    id: str
    method: str  # The client authenticates to the token endpoint in this way.
    secret: str | None = None  # Registration gave this. A unit's own secret is not copied here.


class StoredSignIn(msgspec.Struct, frozen=True):
    """This is stored as it is, so its field names are part of a stored format."""

    url: str  # This was the unit's url. The tokens go nowhere else.
    resource: str
    issuer: str
    token_endpoint: str
    revocation_endpoint: str | None
    client: OAuthClient
    scopes: tuple[str, ...]
    access_token: str | None = None
    refresh_token: str | None = None
    renew_at: float | None = None

    @property
    def is_due(self) -> bool:
        return self.renew_at is not None and time.time() >= self.renew_at


class _Tokens(msgspec.Struct):
    access_token: Annotated[str, msgspec.Meta(pattern=r"\A[!-~]{1,16000}\Z")]
    token_type: Annotated[str, msgspec.Meta(pattern=r"(?i)\Abearer\Z")] = "Bearer"
    refresh_token: Annotated[str, msgspec.Meta(max_length=16000)] | None = None
    expires_in: float | None = None


class TokenStore:
    """This keeps one unit's sign-in in the secret store. Methods raise SecretError or OSError."""

    def __init__(self, paths: Paths, unit: str) -> None:
        self._store = SecretStore(paths)
        self._unit = unit
        self._lock = paths.sign_in_lock(unit)

    @contextlib.asynccontextmanager
    async def locked(self) -> AsyncIterator[None]:
        """A refresh token may work only once, so instances and commands take turns."""
        files.private_folder(self._lock.parent)
        with self._lock.open("w") as lock:
            while not files.try_lock(lock.fileno()):
                await trio.sleep(_LOCK_POLL)
            yield

    async def load(self) -> StoredSignIn | None:
        return await trio.to_thread.run_sync(self._load, abandon_on_cancel=True)

    def _load(self) -> StoredSignIn | None:
        if SIGN_IN not in self._store.all().get(self._unit, {}):
            return None
        try:
            return msgspec.json.decode(self._store.get(self._unit, SIGN_IN), type=StoredSignIn)
        except msgspec.DecodeError:
            fix = f"run `mcpd secret rm {self._unit} {SIGN_IN}`, and sign in again"
            raise SecretError("its sign-in is damaged", fix, Code.DAMAGED) from None

    async def save(self, sign_in: StoredSignIn) -> None:
        encoded = msgspec.json.encode(sign_in).decode()
        await trio.to_thread.run_sync(self._store.set, self._unit, SIGN_IN, encoded)

    async def take(self) -> StoredSignIn | None:
        """Remove the sign-in, and return it."""
        async with self.locked():
            sign_in = await self.load()
            if sign_in:
                await trio.to_thread.run_sync(self._store.remove, self._unit, SIGN_IN)
        return sign_in


async def obtain(
    http: HttpClient, sign_in: StoredSignIn, client_secret: str | None, **form: str
) -> StoredSignIn:
    """Return the sign-in with new tokens. Raises TokenRefusedError, or another RemoteError."""
    form["resource"] = sign_in.resource
    response = await _post(http, sign_in.token_endpoint, sign_in.client, client_secret, form)
    # Some issuers refuse with a 200.
    error = oauth_error(response) if response.status_code in (200, 400, 401, 403) else None
    if error:
        kind = ExchangeError if error in _TEMPORARY_ERRORS else TokenRefusedError
        raise kind(f"{sign_in.issuer} refused to issue a token: {error}")
    try:
        tokens = msgspec.json.decode(response.content, type=_Tokens, strict=False)
    except (ValueError, RecursionError):
        cause = f"{sign_in.issuer} sent no bearer token (HTTP {response.status_code})"
        raise ExchangeError(cause) from None
    return msgspec.structs.replace(
        sign_in,
        access_token=tokens.access_token,
        refresh_token=tokens.refresh_token or sign_in.refresh_token,
        renew_at=time.time() + tokens.expires_in * _RENEW_AT if tokens.expires_in else None,
    )


async def revoke(http: HttpClient, sign_in: StoredSignIn, client_secret: str | None) -> None:
    """Have the issuer withdraw the tokens. Raises RemoteError."""
    if sign_in.revocation_endpoint is None:
        raise TokenRefusedError(f"{sign_in.issuer} offers no way to revoke them")
    for token in filter(None, (sign_in.refresh_token, sign_in.access_token)):
        form = {"token": token}
        response = await _post(
            http, sign_in.revocation_endpoint, sign_in.client, client_secret, form
        )
        if not response.is_success and oauth_error(response) != "unsupported_token_type":
            raise TokenRefusedError(f"{sign_in.issuer} answered with HTTP {response.status_code}")


def oauth_error(response: httpx2.Response) -> str | None:
    """Return an OAuth error's code. Its description is left out, since that may quote a token."""
    try:
        error = response.json()["error"]
    except (ValueError, LookupError, TypeError, RecursionError):
        return None
    if not error:  # Some issuers send an empty "error" along with their tokens.
        return None
    return str(error) if re.fullmatch(r"[a-z_]{1,40}", str(error)) else "it gave no reason"


async def _post(
    http: HttpClient, url: str, client: OAuthClient, client_secret: str | None, form: dict[str, str]
) -> httpx2.Response:
    headers = {"accept": "application/json"}
    secret = client.secret or client_secret
    form = form | {"client_id": client.id}
    if secret and client.method == "client_secret_post":
        form["client_secret"] = secret
    elif secret and client.method == "client_secret_basic":
        login = f"{quote(client.id, safe='')}:{quote(secret, safe='')}"
        headers["authorization"] = f"Basic {base64.b64encode(login.encode()).decode()}"
    response = await http.fetch(httpx2.Request("POST", url, headers=headers, data=form))
    # Beside Basic, some issuers demand the client's id in the form, and others forbid it.
    if "authorization" in headers and oauth_error(response) == "invalid_request":
        del form["client_id"]
        response = await http.fetch(httpx2.Request("POST", url, headers=headers, data=form))
    return response
