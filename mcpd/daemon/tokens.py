"""Stores the bearer tokens for HTTP as hashes. A token is too random to need a slow hash."""

import datetime
import hashlib
import secrets
from typing import Literal

import msgspec

from mcpd.base.errors import McpdError
from mcpd.base.files import stamp
from mcpd.base.json_store import JsonStore
from mcpd.base.paths import Paths


class Token(msgspec.Struct, frozen=True):
    name: str
    sha256: str
    created: datetime.datetime
    unit: str | None = None
    profile: str | None = None
    workspace: str | None = None


class _TokenFile(msgspec.Struct):
    format: Literal[1]
    tokens: list[Token]


class BearerTokens:
    """Every method raises StoreError if the file is damaged, and leaves the file as it is."""

    def __init__(self, paths: Paths) -> None:
        self._store = JsonStore(
            paths.tokens, _TokenFile, lambda: _TokenFile(1, []), "delete it to revoke every token"
        )
        self._stamp: object = None
        self._by_hash: dict[str, Token] = {}

    def all(self) -> dict[str, Token]:
        """Return the tokens by hash, as the file has them now. So a revocation applies at once."""
        current = stamp(self._store.file)
        if current is None or current != self._stamp:
            self._by_hash = {token.sha256: token for token in self._store.read().tokens}
            self._stamp = current
        return self._by_hash

    def find(self, secret: str) -> Token | None:
        return self.all().get(_hash(secret))

    def create(
        self, name: str, unit: str | None, profile: str | None, workspace: str | None
    ) -> str:
        """Return the new token's secret. Raises McpdError if the name is taken."""
        secret = "mcpd_" + secrets.token_urlsafe(32)
        now = datetime.datetime.now(datetime.UTC).replace(microsecond=0)
        with self._store.editing() as stored:
            if any(token.name == name for token in stored.tokens):
                cause = f'there is a token "{name}" already'
                raise McpdError(cause, "revoke it, or pick a new name")
            stored.tokens.append(Token(name, _hash(secret), now, unit, profile, workspace))
        return secret

    def revoke(self, name: str) -> None:
        """Raises McpdError if there is no such token."""
        with self._store.editing() as stored:
            others = [token for token in stored.tokens if token.name != name]
            if others == stored.tokens:
                raise McpdError(f'there is no token "{name}"', "see `mcpd token list`")
            stored.tokens = others


def _hash(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()
