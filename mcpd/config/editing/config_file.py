"""A JSON or TOML file that a user or another program also edits.

1. An edit changes one key. Comments, order, indentation, line ends and a byte order mark stay.
2. After each edit the text is parsed again. If it does not mean what it should, the edit is
   refused, so a fault of an editor cannot damage the file.
3. Edits stay in memory until `save`, which refuses if the file has changed since it was read.
"""

import codecs
import json
import os
import shutil
import stat
import tempfile
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from tomlkit.exceptions import TOMLKitError

from mcpd.base.errors import McpdError
from mcpd.config import toml
from mcpd.config.editing import jsonc, toml_edits
from mcpd.config.editing.reversals import Reversal, reversal_between

Table = dict[str, Any]

MAX_SIZE = 128 << 20  # Claude Code keeps its history in the same file as its servers.
_SYNTAX_ERRORS = (ValueError, RecursionError, TOMLKitError)


class ConfigFileError(McpdError):
    """One file cannot be read or changed. The cause names the file."""


def read_regular_file(path: Path, limit: int = MAX_SIZE) -> bytes:
    """Refuse a pipe or a device, to which a repository can link. Raises ConfigFileError."""
    too_large = ConfigFileError(f"{path} is over {limit >> 10} KiB, which is too large")
    try:
        if not stat.S_ISREG(path.stat().st_mode):
            raise ConfigFileError(f"{path} is not a regular file")
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as stream:
            if os.fstat(stream.fileno()).st_size > limit:
                raise too_large
            content = stream.read(limit + 1)
    except OSError as error:
        raise ConfigFileError(f"{path} cannot be read: {error.strerror}") from error
    if len(content) > limit:
        raise too_large
    return content


class ConfigFile:
    """The constructor reads the file. It, `assign` and `save` raise ConfigFileError."""

    def __init__(self, path: Path, *, may_be_absent: bool = False, limit: int = MAX_SIZE) -> None:
        self.path = path
        self.reversals: list[Reversal] = []  # There is one for each edit.
        self.original = b""
        if path.exists() or not may_be_absent:
            self.original = read_regular_file(path, limit)
        is_toml = path.suffix.lower() == ".toml"
        self._parse = toml.parse if is_toml else jsonc.parse
        self._assign = toml_edits.assign if is_toml else jsonc.assign
        try:
            self._text = self.original.decode("utf-8-sig").replace("\r\n", "\n")
            self.data: Table = self._parse(self._text)
        except UnicodeDecodeError as error:
            raise ConfigFileError(f"{path} is not UTF-8", "save it as UTF-8") from error
        except json.JSONDecodeError as error:
            cause = f"this is not valid JSON: {error.msg} at column {error.colno}"
            raise ConfigFileError(f"{path}:{error.lineno}: {cause}", "correct that line") from error
        except _SYNTAX_ERRORS as error:
            cause = f"{path} cannot be parsed: {error}"
            raise ConfigFileError(cause, "correct that line") from error
        if not isinstance(self.data, dict):
            raise ConfigFileError(f"{path} holds no object", 'write {"mcpServers": {...}}')

    def table(self, path: Sequence[str]) -> Table:
        """Return the table at `path`, or an empty one."""
        table = self.data
        for key in path:
            inner = table.get(key)
            if not isinstance(inner, dict):
                return {}
            table = inner
        return table

    def assign(self, path: Sequence[str], value: object) -> None:
        """Set the key at `path`, or remove it if `value` is None."""
        if self.table(path[:-1]).get(path[-1]) == value:
            return
        expected = _with_value(self.data, path, value)
        data: Any
        try:
            text = self._assign(self._text, path, value)
            data = self._parse(text)
        except (*_SYNTAX_ERRORS, IndexError):
            data = None
        if data != expected and _without_empty_tables(data) != _without_empty_tables(expected):
            cause = f'"{".".join(path)}" is laid out in a way that mcpd cannot edit safely'
            raise ConfigFileError(f"{self.path}: {cause}", "give it a section of its own")
        self.reversals.append(reversal_between(self._text, text))
        self._text = text
        self.data = data

    @property
    def text(self) -> str:
        """The edited text, without a byte order mark, and with LF line ends."""
        return self._text

    @property
    def content(self) -> bytes:
        """The bytes that `save` writes."""
        return self.encoded(self._text)

    @property
    def bare_lines(self) -> list[int]:
        """The numbers of the lines that ended in LF alone, if other lines ended in CRLF."""
        if b"\r\n" not in self.original:
            return []
        lines = self.original.split(b"\n")[:-1]
        return [number for number, line in enumerate(lines) if not line.endswith(b"\r")]

    def encoded(self, text: str, bare_lines: Collection[int] = ()) -> bytes:
        """Encode the text with the byte order mark and the line ends that the file had."""
        mark = codecs.BOM_UTF8 if self.original.startswith(codecs.BOM_UTF8) else b""
        if b"\r\n" not in self.original:
            return mark + text.encode()
        lines = text.encode().split(b"\n")
        for number in range(len(lines) - 1):
            if number not in bare_lines:
                lines[number] += b"\r"
        return mark + b"\n".join(lines)

    def means_the_same_as(self, text: str) -> bool:
        try:
            return bool(self._parse(text) == self.data)
        except _SYNTAX_ERRORS:
            return False

    def save(self, content: bytes | None = None) -> None:
        """Replace the file behind any links, and keep its mode."""
        if content is None:
            content = self.content
        real = Path(os.path.realpath(self.path))
        try:
            with tempfile.TemporaryDirectory(dir=real.parent, prefix=".mcpd-") as folder:
                draft = Path(folder, real.name)
                draft.touch(0o600)
                with draft.open("wb") as stream:
                    stream.write(content)
                    stream.flush()
                    os.fsync(stream.fileno())
                # The check comes after the slow write, to leave another writer little time.
                current = b""
                if real.exists():
                    shutil.copymode(real, draft)
                    current = read_regular_file(real)
                if current != self.original:
                    raise ConfigFileError(f"{self.path} has just been changed", "run this again")
                draft.replace(real)
        except OSError as error:
            raise ConfigFileError(f"{self.path} cannot be written: {error.strerror}") from error


def _with_value(table: object, path: Sequence[str], value: object) -> Table:
    changed = dict(table) if isinstance(table, dict) else {}
    key, *below = path
    if below:
        changed[key] = _with_value(changed.get(key), below, value)
    elif value is None:
        changed.pop(key, None)
    else:
        changed[key] = value
    return changed


def _without_empty_tables(value: object) -> object:
    """A TOML table that has no header disappears with its last key, and that is no fault."""
    if not isinstance(value, dict):
        return value
    inner = {key: _without_empty_tables(each) for key, each in value.items()}
    return {key: each for key, each in inner.items() if each != {}}
