"""A file that another program owns, edited in place."""

import codecs
import json
import os
import shutil
import tempfile
import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tomlkit.exceptions import TOMLKitError

from mcpd.hosts import jsonc, tomlc

Table = dict[str, Any]


class Unusable(Exception):
    """A file cannot be read or changed. The argument gives the place, the cause and the fix."""


class HostFile:
    """Construction reads the file, and raises Unusable. Edits stay in memory until `save`."""

    def __init__(self, path: Path, *, may_be_absent: bool = False) -> None:
        self.path = path
        self._syntax = tomlc if path.suffix.lower() == ".toml" else jsonc
        try:
            self.found = b"" if may_be_absent and not path.exists() else path.read_bytes()
            self._text = self.found.decode("utf-8-sig").replace("\r\n", "\n")
            self.data: Table = self._syntax.parse(self._text)
        except OSError as error:
            raise Unusable(f"{path} cannot be read: {error.strerror}") from error
        except UnicodeDecodeError as error:
            raise Unusable(f"{path} is not UTF-8; fix: save it as UTF-8") from error
        except json.JSONDecodeError as error:
            cause = f"this is not valid JSON: {error.msg} at column {error.colno}"
            raise Unusable(f"{path}:{error.lineno}: {cause}; fix: correct that line") from error
        except (tomllib.TOMLDecodeError, RecursionError) as error:
            raise Unusable(f"{path} cannot be parsed: {error}; fix: correct that line") from error
        if not isinstance(self.data, dict):
            raise Unusable(f'{path} holds no object; fix: write {{"mcpServers": {{...}}}}')

    def table(self, path: Sequence[str]) -> Table:
        """The table at `path`, or an empty one."""
        found: Any = self.data
        for key in path:
            found = found.get(key) if isinstance(found, dict) else None
        return found if isinstance(found, dict) else {}

    def assign(self, path: Sequence[str], value: object) -> None:
        """Set the key at `path`, or with None, remove it. Raises Unusable."""
        if self.table(path[:-1]).get(path[-1]) == value:
            return
        expected = _assigned(self.data, path, value)
        try:
            text = self._syntax.assign(self._text, path, value)
            data = self._syntax.parse(text)
        except (ValueError, IndexError, TOMLKitError):
            data = None
        if data != expected and _pruned(data) != _pruned(expected):
            cause = f'"{".".join(path)}" is laid out in a way that mcpd cannot edit safely'
            raise Unusable(f"{self.path}: {cause}; fix: give it a section of its own")
        self._text, self.data = text, data

    @property
    def content(self) -> bytes:
        mark = codecs.BOM_UTF8 if self.found.startswith(codecs.BOM_UTF8) else b""
        return mark + self._text.encode().replace(
            b"\n", b"\r\n" if b"\r\n" in self.found else b"\n"
        )

    def save(self, content: bytes | None = None) -> None:
        """Replace the file behind any links, keeping its mode. Raises Unusable."""
        real = Path(os.path.realpath(self.path))
        try:
            with tempfile.TemporaryDirectory(dir=real.parent, prefix=".mcpd-") as folder:
                draft = Path(folder, real.name)
                draft.touch(0o600)
                with draft.open("wb") as stream:
                    stream.write(self.content if content is None else content)
                    stream.flush()
                    os.fsync(stream.fileno())
                if real.exists():
                    shutil.copymode(real, draft)
                if (real.read_bytes() if real.exists() else b"") != self.found:
                    raise Unusable(f"{self.path} has just been changed; fix: run this again")
                draft.replace(real)
        except OSError as error:
            raise Unusable(f"{self.path} cannot be written: {error.strerror}") from error


def _assigned(table: object, path: Sequence[str], value: object) -> Table:
    changed = dict(table) if isinstance(table, dict) else {}
    key, *rest = path
    changed[key] = _assigned(changed.get(key), rest, value) if rest else value
    if changed[key] is None:
        del changed[key]
    return changed


def _pruned(value: object) -> object:
    """Without what holds nothing: a TOML table that has no header goes with its last key."""
    if not isinstance(value, dict):
        return value
    inner = {key: _pruned(each) for key, each in value.items()}
    return {key: each for key, each in inner.items() if each != {}}
