"""A JSON file that mcpd owns, with a format number. It is read whole and replaced whole."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Generic, TypeVar

import msgspec

from mcpd.base import files
from mcpd.base.errors import Code, McpdError

T = TypeVar("T", bound=msgspec.Struct)


class StoreError(McpdError):
    """A stored file cannot be read or written. It has been left as it was."""


class _Header(msgspec.Struct):
    format: int = 0


class JsonStore(Generic[T]):
    """`kind` has a field `format`, and `empty` makes the content of a file that does not exist.

    `if_damaged` says what the user can do about a damaged file, besides restoring it.
    Every method raises StoreError.
    """

    def __init__(self, file: Path, kind: type[T], empty: Callable[[], T], if_damaged: str) -> None:
        self.file = file
        self._kind = kind
        self._empty = empty
        self._if_damaged = if_damaged

    def read(self) -> T:
        try:
            content = self.file.read_bytes()
            if msgspec.json.decode(content, type=_Header).format > self._newest_format():
                cause = f"{self.file} is from a newer mcpd"
                raise StoreError(cause, "upgrade this one", Code.NEWER_FORMAT)
            return msgspec.json.decode(content, type=self._kind)
        except FileNotFoundError:
            return self._empty()
        except OSError as error:
            cause = f"{self.file} cannot be read: {error.strerror}"
            raise StoreError(cause, "check its permissions") from error
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            cause = f"{self.file} is damaged: {error}"
            raise StoreError(cause, f"restore it, or {self._if_damaged}", Code.DAMAGED) from error

    def write(self, content: T) -> None:
        try:
            files.replace(self.file, msgspec.json.encode(content))
        except OSError as error:
            cause = f"{self.file} cannot be written: {error.strerror}"
            raise StoreError(cause, "free some disk space, or check its permissions") from error

    @contextlib.contextmanager
    def editing(self) -> Iterator[T]:
        """Yield the content, and write it back after the block. Other editors wait meanwhile."""
        with files.locked(self.file):
            content = self.read()
            yield content
            self.write(content)

    def _newest_format(self) -> int:
        return int(getattr(self._empty(), "format", 0))
