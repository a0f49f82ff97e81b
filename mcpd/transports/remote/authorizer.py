"""This module adds the access token to a request, and handles the server's refusal of it."""

import contextlib
import re
import shlex
from collections.abc import AsyncIterator, Mapping

import httpx2

from mcpd.transports.remote.bearer import Bearer
from mcpd.transports.remote.errors import DeniedError, SignedOutError
from mcpd.transports.remote.server import RemoteServer

_MAX_RENEWALS = 2  # The first may only find a token that another instance got long ago.
_SCOPE = re.compile(r'\bscope=(?:"([ !#-\[\]-~]{1,1000})"|([\w:./-]{1,200}))', re.ASCII)


class Authorizer:
    """`bearer` is None if the unit has its own Authorization header."""

    def __init__(self, server: RemoteServer, bearer: Bearer | None) -> None:
        self.server = server
        self._bearer = bearer

    @contextlib.asynccontextmanager
    async def open(
        self, method: str, url: httpx2.URL, headers: Mapping[str, str], body: bytes = b""
    ) -> AsyncIterator[httpx2.Response]:
        """Raises RemoteError. After a 401 the server has done nothing, so the request is resent."""
        token = await self._bearer.token() if self._bearer else None
        for renewals in range(_MAX_RENEWALS + 1):
            bearer = {"authorization": f"Bearer {token}"} if token else {}
            request = self.server.request(method, url, {**headers, **bearer}, body)
            async with self.server.http.stream(request) as response:
                challenge = response.headers.get("www-authenticate", "")
                if response.status_code == 403 and "insufficient_scope" in challenge:
                    raise DeniedError(*self._explain("a sign-in with more rights", challenge))
                if response.status_code != 401:
                    yield response
                    return
            if self._bearer is None:
                raise DeniedError(*self._explain("a sign-in", challenge))
            if renewals == _MAX_RENEWALS:
                break
            token = await self._bearer.replace(token)
            if not token:
                break
        raise SignedOutError(*self._explain("a sign-in", challenge))

    def _explain(self, needed: str, challenge: str) -> tuple[str, str]:
        """Return the cause and the fix of a refusal."""
        if self._bearer is None:
            fix = "correct it in [headers], or set its secret again"
            return "it refused the Authorization header", fix
        command = ["mcpd", "login", self.server.name]
        found = _SCOPE.search(challenge)
        if found:
            command += [f"--scope={scope}" for scope in (found[1] or found[2]).split()]
        fix = f"run `{shlex.join(command)}`"
        if self.server.unit.headers:
            fix += ", or correct [headers]"
        return f"it needs {needed}", fix
