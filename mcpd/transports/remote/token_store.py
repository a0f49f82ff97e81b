"""What a sign-in leaves behind, how it is kept, and how its tokens are obtained."""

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
from mcpd.base.paths import Paths
from mcpd.secrets.store import SIGN_IN, SecretError, SecretStore
from mcpd.transports.remote.errors import ExchangeError, TokenRefusedError
from mcpd.transports.remote.http_client import HttpClient

_RENEW_AT = 0.9  # of a token's lifetime
_LOCK_POLL = 0.02
_PASSING = "temporarily_unavailable", "server_error", "slow_down"  # these cost nobody a sign-in


class OAuthClient(msgspec.Struct, frozen=True):
    id: str
    method: str  # of authenticating to the token endpoint
    secret: str | None = None  # only one that registration gave: the unit's own is not copied


class SignIn(msgspec.Struct, frozen=True):
    """Stored as it is, so its fields are part of a format."""

    url: str  # as the unit had it. The tokens go nowhere else.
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
    """One unit's grant in the secret store. Methods raise SecretError or OSError."""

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

    async def load(self) -> SignIn | None:
        return await trio.to_thread.run_sync(self._load, abandon_on_cancel=True)

    def _load(self) -> SignIn | None:
        if SIGN_IN not in self._store.all().get(self._unit, {}):
            return None
        try:
            return msgspec.json.decode(self._store.get(self._unit, SIGN_IN), type=SignIn)
        except msgspec.DecodeError:
            fix = f"run `mcpd secret rm {self._unit} {SIGN_IN}`, and sign in again"
            raise SecretError(f"its sign-in is damaged; fix: {fix}") from None

    async def save(self, grant: SignIn) -> None:
        encoded = msgspec.json.encode(grant).decode()
        await trio.to_thread.run_sync(self._store.set, self._unit, SIGN_IN, encoded)

    async def take(self) -> SignIn | None:
        """Remove the grant, and return it."""
        async with self.locked():
            if grant := await self.load():
                await trio.to_thread.run_sync(self._store.remove, self._unit, SIGN_IN)
        return grant


async def obtain(web: HttpClient, grant: SignIn, client_secret: str | None, **form: str) -> SignIn:
    """The grant with new tokens. Raises TokenRefusedError, or another RemoteError."""
    form["resource"] = grant.resource
    response = await _post(web, grant.token_endpoint, grant.client, client_secret, form)
    # Some issuers refuse with a 200.
    if response.status_code in (200, 400, 401, 403) and (error := complaint(response)):
        kind = ExchangeError if error in _PASSING else TokenRefusedError
        raise kind(f"{grant.issuer} refused to issue a token: {error}")
    try:
        tokens = msgspec.json.decode(response.content, type=_Tokens, strict=False)
    except (ValueError, RecursionError):
        cause = f"{grant.issuer} sent no bearer token (HTTP {response.status_code})"
        raise ExchangeError(cause) from None
    return msgspec.structs.replace(
        grant,
        access_token=tokens.access_token,
        refresh_token=tokens.refresh_token or grant.refresh_token,
        renew_at=time.time() + tokens.expires_in * _RENEW_AT if tokens.expires_in else None,
    )


async def revoke(web: HttpClient, grant: SignIn, client_secret: str | None) -> None:
    """Have the issuer withdraw the tokens. Raises RemoteError."""
    if grant.revocation_endpoint is None:
        raise TokenRefusedError(f"{grant.issuer} offers no way to revoke them")
    for token in filter(None, (grant.refresh_token, grant.access_token)):
        form = {"token": token}
        response = await _post(web, grant.revocation_endpoint, grant.client, client_secret, form)
        if not response.is_success and complaint(response) != "unsupported_token_type":
            raise TokenRefusedError(f"{grant.issuer} answered with HTTP {response.status_code}")


def complaint(response: httpx2.Response) -> str | None:
    """An OAuth error's code. Its description is left out, since that may quote a token."""
    try:
        error = response.json()["error"]
    except (ValueError, LookupError, TypeError, RecursionError):
        return None
    if not error:  # some issuers send the key along with their tokens
        return None
    return str(error) if re.fullmatch(r"[a-z_]{1,40}", str(error)) else "it gave no reason"


async def _post(
    web: HttpClient, url: str, client: OAuthClient, client_secret: str | None, form: dict[str, str]
) -> httpx2.Response:
    headers, secret = {"accept": "application/json"}, client.secret or client_secret
    form = form | {"client_id": client.id}
    if secret and client.method == "client_secret_post":
        form["client_secret"] = secret
    elif secret and client.method == "client_secret_basic":
        login = f"{quote(client.id, safe='')}:{quote(secret, safe='')}"
        headers["authorization"] = f"Basic {base64.b64encode(login.encode()).decode()}"
    response = await web.fetch(httpx2.Request("POST", url, headers=headers, data=form))
    # Beside Basic, some issuers demand the client's id in the form, and others forbid it.
    if "authorization" in headers and complaint(response) == "invalid_request":
        del form["client_id"]
        response = await web.fetch(httpx2.Request("POST", url, headers=headers, data=form))
    return response
