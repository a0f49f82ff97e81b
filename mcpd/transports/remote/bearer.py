"""One instance's access token, renewed once however many requests find it stale."""

import contextlib
import math

import msgspec
import trio

from mcpd.audit.records import Recorder
from mcpd.policy.redaction import Redactor
from mcpd.secrets.store import SIGN_IN, SecretError
from mcpd.transports.remote import token_store
from mcpd.transports.remote.errors import RemoteError, TokenRefusedError, UnreachableError
from mcpd.transports.remote.server import RemoteServer
from mcpd.transports.remote.token_store import SignIn, TokenStore

_PAUSE = 2  # after a renewal that failed, so that the requests behind it do not each try


class Bearer:
    def __init__(
        self, server: RemoteServer, safe: TokenStore, redactor: Redactor, record: Recorder
    ) -> None:
        self._server = server
        self._safe = safe
        self._redactor = redactor
        self._record = record
        self._grant: SignIn | None = None
        self._turn = trio.Lock()
        self._setback = -math.inf, ""

    async def load(self) -> None:
        """Raises SecretError."""
        grant = await self._safe.load()
        self._take(grant if grant and grant.url == self._server.unit.url else None)

    def _take(self, grant: SignIn | None) -> None:
        if grant and grant.access_token != self._token:
            self._record("secret", "fetched", SIGN_IN)
            for name in "access_token", "refresh_token":
                if value := getattr(grant, name):
                    self._redactor.learn(name, value)
        self._grant = grant

    @property
    def _token(self) -> str | None:
        return self._grant.access_token if self._grant else None

    async def token(self) -> str | None:
        if self._grant and self._grant.refresh_token and self._grant.is_due:
            with contextlib.suppress(UnreachableError):  # the old one may still be good
                await self.replace(self._token)
        return self._token

    async def replace(self, stale: str | None) -> str | None:
        """Another token than `stale`, or None if that takes a sign-in. Raises UnreachableError."""
        async with self._turn:
            until, cause = self._setback
            if self._token == stale and trio.current_time() < until:
                raise UnreachableError(cause)
            try:
                if self._token == stale:
                    await self._renew(stale)
            except (RemoteError, SecretError, OSError) as error:
                cause = f"its token cannot be renewed: {error}"
                self._setback = trio.current_time() + _PAUSE, cause
                raise UnreachableError(cause) from None
        return None if self._token == stale else self._token

    async def _renew(self, stale: str | None) -> None:
        async with self._safe.locked():
            await self.load()  # another instance may have renewed it, or the user signed in
            grant = self._grant
            if grant and grant.refresh_token and (grant.access_token == stale or grant.is_due):
                # The issuer retires the old refresh token, so the new one must reach the store.
                with trio.CancelScope(shield=True):
                    self._take(renewed := await self._refreshed(grant, grant.refresh_token))
                    await self._safe.save(renewed)

    async def _refreshed(self, grant: SignIn, token: str) -> SignIn:
        web, secret = self._server.web, self._server.secret_of(grant.client)
        try:
            renewed = await token_store.obtain(
                web, grant, secret, grant_type="refresh_token", refresh_token=token
            )
        except TokenRefusedError as refusal:
            self._record("secret", "expired", f"{SIGN_IN}: {refusal}")
            return msgspec.structs.replace(grant, access_token=None, refresh_token=None)
        self._record("secret", "renewed", SIGN_IN)
        return renewed
