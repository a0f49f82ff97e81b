"""Reads TOML, and changes one key while the comments around it stay."""

import difflib
import re
import tomllib
from collections import Counter
from collections.abc import Sequence
from typing import Any

import tomlkit

_COMMENTED = re.compile(r"""(?:[^#"']|"(?:\\.|[^"\\])*"|'[^']*')*(#.*)""")


def parse(text: str) -> Any:
    """Raises tomllib.TOMLDecodeError. tomlkit is too slow for `mcpd status`."""
    return tomllib.loads(text)


def assign(text: str, path: Sequence[str], value: object) -> str:
    """Set the key at `path`, or with None, remove it."""
    document = tomlkit.parse(text)
    containing: Any = document
    for depth, key in enumerate(path[:-1]):
        if key not in containing:
            if value is None:
                return text
            for inner in reversed(path[depth + 1 :]):
                value = {inner: value}
            break
        containing = containing[key]
    else:
        key = path[-1]
    if value is None:
        containing.pop(key, None)
    else:
        containing[key] = value
    return _with_comments_of(text, document.as_string())


def _with_comments_of(old: str, new: str) -> str:
    """To tomlkit, the comments above a table belong to the one before, and go when that does."""
    before, after = old.splitlines(keepends=True), new.splitlines(keepends=True)
    lost = Counter(_comments(before)) - Counter(_comments(after))
    lines: list[str] = []
    for change, *span in difflib.SequenceMatcher(None, before, after, False).get_opcodes():
        for comment in _comments(before[span[0] : span[1]]) if change != "equal" else ():
            if lost[comment] > 0:
                lost[comment] -= 1
                lines.append(f"{comment}\n")
        lines += after[span[2] : span[3]]
    return "".join(lines)


def _comments(lines: list[str]) -> list[str]:
    return [found[1] for found in map(_COMMENTED.match, lines) if found]
