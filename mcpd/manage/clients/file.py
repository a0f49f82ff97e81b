"""A file that another program owns, edited in place."""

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

from mcpd.manage.clients import jsonc, layout, tomlc

Table = dict[str, Any]

MAX_SIZE = 128 << 20  # Claude Code keeps its history beside its servers


class Unusable(Exception):
    """A file cannot be read or changed. The argument gives the place, the cause and the fix."""


def read_plain(path: Path, limit: int = MAX_SIZE) -> bytes:
    """A repository can put a link to a pipe or a device in any file's place. Raises Unusable."""
    try:
        if not stat.S_ISREG(path.stat().st_mode):
            raise Unusable(f"{path} is not a regular file")
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as stream:
            is_small = os.fstat(stream.fileno()).st_size <= limit
            content = stream.read(limit + 1) if is_small else b""
    except OSError as error:
        raise Unusable(f"{path} cannot be read: {error.strerror}") from error
    if not is_small or len(content) > limit:
        raise Unusable(f"{path} is over {limit >> 10} KiB, which is too large")
    return content


class HostFile:
    """Construction reads the file, and raises Unusable. Edits stay in memory until `save`."""

    def __init__(self, path: Path, *, may_be_absent: bool = False, limit: int = MAX_SIZE) -> None:
        self.path = path
        self.reversals: list[layout.Reversal] = []  # one for each edit
        self._syntax = tomlc if path.suffix.lower() == ".toml" else jsonc
        try:
            self.found = b"" if may_be_absent and not path.exists() else read_plain(path, limit)
            self._text = self.found.decode("utf-8-sig").replace("\r\n", "\n")
            self.data: Table = self._syntax.parse(self._text)
        except UnicodeDecodeError as error:
            raise Unusable(f"{path} is not UTF-8; fix: save it as UTF-8") from error
        except json.JSONDecodeError as error:
            cause = f"this is not valid JSON: {error.msg} at column {error.colno}"
            raise Unusable(f"{path}:{error.lineno}: {cause}; fix: correct that line") from error
        except (ValueError, RecursionError) as error:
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
        self.reversals.append(layout.reversal(self._text, text))
        self._text, self.data = text, data

    @property
    def text(self) -> str:
        """Without a byte order mark, and with LF line ends."""
        return self._text

    @property
    def content(self) -> bytes:
        return self.encoded(self._text)

    @property
    def bare_lines(self) -> list[int]:
        """In a file that was found with CRLF line ends, the lines that had only LF."""
        lines = self.found.split(b"\n")[:-1] if b"\r\n" in self.found else []
        return [number for number, line in enumerate(lines) if not line.endswith(b"\r")]

    def encoded(self, text: str, bare_lines: Collection[int] = ()) -> bytes:
        mark = codecs.BOM_UTF8 if self.found.startswith(codecs.BOM_UTF8) else b""
        if b"\r\n" not in self.found:
            return mark + text.encode()
        *lines, last = text.encode().split(b"\n")
        ends = (b"\n" if number in bare_lines else b"\r\n" for number in range(len(lines)))
        return mark + b"".join(line + end for line, end in zip(lines, ends, strict=True)) + last

    def means_the_same_as(self, text: str) -> bool:
        try:
            return bool(self._syntax.parse(text) == self.data)
        except ValueError:
            return False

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
                if (read_plain(real) if real.exists() else b"") != self.found:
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
