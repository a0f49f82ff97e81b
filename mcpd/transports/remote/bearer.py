"""This module holds one instance's access token, and renews it once for all waiting requests."""

import contextlib
import math

import msgspec
import trio

from mcpd.audit.records import Recorder
from mcpd.base.errors import McpdError
from mcpd.policy.redaction import Redactor
from mcpd.secrets.store import SIGN_IN, SecretError
from mcpd.transports.remote import token_store
from mcpd.transports.remote.errors import RemoteError, TokenRefusedError, UnreachableError
from mcpd.transports.remote.server import RemoteServer
from mcpd.transports.remote.token_store import StoredSignIn, TokenStore

_RETRY_DELAY = 2  # After a failed renewal, the requests that waited for it do not each try again.


class Bearer:
    def __init__(
        self, server: RemoteServer, tokens: TokenStore, redactor: Redactor, record: Recorder
    ) -> None:
        self._server = server
        self._tokens = tokens
        self._redactor = redactor
        self._record = record
        self._sign_in: StoredSignIn | None = None
        self._renewing = trio.Lock()
        self._retry_at = -math.inf
        self._failure = McpdError("")

    async def load(self) -> None:
        """Raises SecretError."""
        sign_in = await self._tokens.load()
        self._take(sign_in if sign_in and sign_in.url == self._server.unit.url else None)

    def _take(self, sign_in: StoredSignIn | None) -> None:
        if sign_in and sign_in.access_token != self._token:
            self._record("secret", "fetched", SIGN_IN)
            for name in "access_token", "refresh_token":
                value = getattr(sign_in, name)
                if value:
                    self._redactor.learn(name, value)
        self._sign_in = sign_in

    @property
    def _token(self) -> str | None:
        return self._sign_in.access_token if self._sign_in else None

    async def token(self) -> str | None:
        if self._sign_in and self._sign_in.refresh_token and self._sign_in.is_due:
            with contextlib.suppress(UnreachableError):  # The old token may still be good.
                await self.replace(self._token)
        return self._token

    async def replace(self, stale: str | None) -> str | None:
        """Return a token other than `stale`, or None if the user must sign in again.

        Raises UnreachableError.
        """
        async with self._renewing:
            if self._token == stale and trio.current_time() < self._retry_at:
                raise UnreachableError(self._failure.cause, self._failure.fix)
            try:
                if self._token == stale:
                    await self._renew(stale)
            except (RemoteError, SecretError, OSError) as error:
                reason = error if isinstance(error, McpdError) else McpdError(str(error))
                self._failure = McpdError(
                    f"its token cannot be renewed: {reason.cause}", reason.fix
                )
                self._retry_at = trio.current_time() + _RETRY_DELAY
                raise UnreachableError(self._failure.cause, self._failure.fix) from None
        return None if self._token == stale else self._token

    async def _renew(self, stale: str | None) -> None:
        async with self._tokens.locked():
            await self.load()  # Another instance or a new sign-in may have replaced the token.
            sign_in = self._sign_in
            if (
                sign_in
                and sign_in.refresh_token
                and (sign_in.access_token == stale or sign_in.is_due)
            ):
                # The issuer retires the old refresh token, so the new one must reach the store.
                with trio.CancelScope(shield=True):
                    renewed = await self._refreshed(sign_in, sign_in.refresh_token)
                    self._take(renewed)
                    await self._tokens.save(renewed)

    async def _refreshed(self, sign_in: StoredSignIn, token: str) -> StoredSignIn:
        secret = self._server.secret_of(sign_in.client)
        try:
            renewed = await token_store.obtain(
                self._server.http, sign_in, secret, grant_type="refresh_token", refresh_token=token
            )
        except TokenRefusedError as refusal:
            self._record("secret", "expired", f"{SIGN_IN}: {refusal}")
            return msgspec.structs.replace(sign_in, access_token=None, refresh_token=None)
        self._record("secret", "renewed", SIGN_IN)
        return renewed
