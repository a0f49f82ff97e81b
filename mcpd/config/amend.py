"""Adds grants to a unit file, and leaves the rest of its text as it is."""

import codecs
import stat
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import tomlkit

from mcpd.base import files
from mcpd.config.load import load_unit
from mcpd.config.unit import Unit


def with_entries(
    file: Path, entries: Mapping[tuple[str, str], Sequence[str]]
) -> tuple[bytes, Unit]:
    """The file's content with these lists extended, and the unit that it makes. Raises Invalid."""
    load_unit(file)
    original = file.read_bytes()
    document = tomlkit.parse(file.read_text(encoding="utf-8-sig"))
    for (table, key), wanted in entries.items():
        for entry in wanted:
            present = document.setdefault(table, tomlkit.table()).setdefault(key, tomlkit.array())
            if entry not in present:
                present.append(entry)
    text = document.as_string().replace("\n", "\r\n" if b"\r\n" in original else "\n")
    content = text.encode("utf-8-sig" if original.startswith(codecs.BOM_UTF8) else "utf-8")
    return content, unit_of(file.stem, content)


def unit_of(name: str, content: bytes) -> Unit:
    """The unit that a file with this content would make. Raises Invalid."""
    with tempfile.TemporaryDirectory() as folder:
        (draft := Path(folder, f"{name}.toml")).write_bytes(content)
        return load_unit(draft)[0]


def save(file: Path, content: bytes) -> None:
    """Through any link, and with the mode that the file had."""
    real = file.resolve()
    files.replace(real, content, stat.S_IMODE(real.stat().st_mode))
