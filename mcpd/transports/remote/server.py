"""This module fills the secrets into a remote unit's url and headers."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

import httpx2

from mcpd.config.references import expand
from mcpd.config.unit import Unit
from mcpd.transports.remote.errors import DeniedError
from mcpd.transports.remote.http_client import HttpClient
from mcpd.transports.remote.token_store import OAuthClient

_ACCEPT = "application/json, text/event-stream"
_TILDE = Path("~")  # It is not expanded, so a remote server does not learn the user's home.


@dataclass(frozen=True)
class RemoteServer:
    name: str
    unit: Unit
    workspace: Path | None
    secrets: Mapping[str, str]  # A secret with a lifetime is replaced in this mapping.
    http: HttpClient

    @property
    def url(self) -> httpx2.URL:
        """The URL may hold a secret, so it is never shown."""
        assert self.unit.url
        quoted = {name: quote(value, safe="") for name, value in self.secrets.items()}
        workspace = self.workspace and Path(quote(bytes(self.workspace)))
        return httpx2.URL(expand(self.unit.url, _TILDE, workspace, quoted))

    def check(self) -> None:
        """Raise DeniedError if the filled-in url or headers cannot be sent."""
        for name, value in self.unit.headers.items():
            if not self._expand(value).strip().isprintable():
                fix = "set its secret again, on one line"
                raise DeniedError(f"the header {name} would hold a control character", fix)
        try:
            _ = self.url
        except httpx2.InvalidURL:
            raise DeniedError("its url is malformed or too long", "correct it") from None

    def request(
        self, method: str, url: httpx2.URL, headers: Mapping[str, str], body: bytes = b""
    ) -> httpx2.Request:
        own = {name: self._expand(value).strip() for name, value in self.unit.headers.items()}
        kind = {"content-type": "application/json"} if body else {}
        every = httpx2.Headers({"accept": _ACCEPT, **kind, **own, **headers}, encoding="utf-8")
        return httpx2.Request(method, url, headers=every, content=body)

    def secret_of(self, client: OAuthClient) -> str | None:
        """Return the unit's client secret, if it belongs to this OAuth client."""
        oauth = self.unit.oauth
        if oauth.client_secret and oauth.client_id == client.id:
            return self._expand(oauth.client_secret)
        return None

    def _expand(self, template: str) -> str:
        return expand(template, _TILDE, self.workspace, self.secrets)
