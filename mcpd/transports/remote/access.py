"""Requests to the server itself: with its token, and with what to do when that is refused."""

import contextlib
import re
import shlex
from collections.abc import AsyncIterator, Mapping

import httpx2

from mcpd.transports.remote.bearer import Bearer
from mcpd.transports.remote.errors import DeniedError, SignedOutError
from mcpd.transports.remote.server import RemoteServer

_MAX_RENEWALS = 2  # the first may only find a token that another instance got long ago
_SCOPE = re.compile(r'\bscope=(?:"([ !#-\[\]-~]{1,1000})"|([\w:./-]{1,200}))', re.ASCII)


class Authorizer:
    def __init__(self, server: RemoteServer, bearer: Bearer | None) -> None:
        self.server = server
        self._bearer = bearer

    @contextlib.asynccontextmanager
    async def open(
        self, method: str, url: httpx2.URL, headers: Mapping[str, str], body: bytes = b""
    ) -> AsyncIterator[httpx2.Response]:
        """Raises RemoteError. A 401 means that nothing was done, so that may be sent again."""
        token = await self._bearer.token() if self._bearer else None
        for renewals in range(_MAX_RENEWALS + 1):
            bearer = {"authorization": f"Bearer {token}"} if token else {}
            request = self.server.request(method, url, {**headers, **bearer}, body)
            async with self.server.web.stream(request) as response:
                challenge = response.headers.get("www-authenticate", "")
                if response.status_code == 403 and "insufficient_scope" in challenge:
                    raise DeniedError(self._needs("a sign-in with more rights", challenge))
                if response.status_code != 401:
                    yield response
                    return
            may_renew = renewals < _MAX_RENEWALS
            if not (may_renew and self._bearer and (token := await self._bearer.replace(token))):
                kind = SignedOutError if self._bearer else DeniedError
                raise kind(self._needs("a sign-in", challenge))

    def _needs(self, what: str, challenge: str) -> str:
        if self._bearer is None:
            fix = "correct it in [headers], or set its secret again"
            return f"it refused the Authorization header; fix: {fix}"
        command = ["mcpd", "login", self.server.name]
        if found := _SCOPE.search(challenge):
            command += [f"--scope={scope}" for scope in (found[1] or found[2]).split()]
        other = ", or correct [headers]" if self.server.unit.headers else ""
        return f"it needs {what}; fix: run `{shlex.join(command)}`{other}"
