"""Bearer tokens for HTTP. Only their hashes are stored; they are too random to need a slow one."""

import contextlib
import datetime
import hashlib
import secrets
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import msgspec

from mcpd.base import files
from mcpd.base.errors import McpdError


class Token(msgspec.Struct, frozen=True):
    name: str
    sha256: str
    created: datetime.datetime
    unit: str | None = None
    profile: str | None = None
    workspace: str | None = None


class _Stored(msgspec.Struct):
    format: Literal[1]
    tokens: list[Token]


class TokenError(McpdError):
    pass


def _hash(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()


class Tokens:
    """Raises TokenError when the file is damaged, and then leaves it as it is."""

    def __init__(self, file: Path) -> None:
        self._file = file
        self._stamp: object = None
        self._by_hash: dict[str, Token] = {}

    def all(self) -> dict[str, Token]:
        """By hash, as the file has them now, so that revoking one takes effect at once."""
        try:
            status = self._file.stat()
            if (stamp := (status.st_ino, status.st_ctime_ns)) != self._stamp:
                stored = msgspec.json.decode(self._file.read_bytes(), type=_Stored)
                self._stamp, self._by_hash = stamp, {each.sha256: each for each in stored.tokens}
        except FileNotFoundError:
            return {}
        except (OSError, msgspec.DecodeError) as error:
            fix = "restore it, or delete it to revoke every token"
            raise TokenError(f"cannot read {self._file}: {error}; {fix}") from error
        return self._by_hash

    def find(self, secret: str) -> Token | None:
        return self.all().get(_hash(secret))

    def create(
        self, name: str, unit: str | None, profile: str | None, workspace: str | None
    ) -> str:
        secret = "mcpd_" + secrets.token_urlsafe(32)
        now = datetime.datetime.now(datetime.UTC).replace(microsecond=0)
        with self._editing() as tokens:
            if name in tokens:
                raise TokenError(f'there is a token "{name}" already; revoke it or pick a new name')
            tokens[name] = Token(name, _hash(secret), now, unit, profile, workspace)
        return secret

    def revoke(self, name: str) -> None:
        with self._editing() as tokens:
            if tokens.pop(name, None) is None:
                raise TokenError(f'there is no token "{name}"; see `mcpd token list`')

    @contextlib.contextmanager
    def _editing(self) -> Iterator[dict[str, Token]]:
        with files.locked(self._file):
            tokens = {token.name: token for token in self.all().values()}
            yield tokens
            files.replace(self._file, msgspec.json.encode(_Stored(1, list(tokens.values()))))
