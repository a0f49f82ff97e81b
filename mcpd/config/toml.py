"""Reads TOML, and changes one key while the comments and the layout around it stay."""

import contextlib
import difflib
import re
import tomllib
from collections import Counter
from collections.abc import Sequence
from typing import Any

import tomlkit

# tomllib needs memory in the square of a dotted key's length. tomlkit refuses a longer key.
_MAX_KEY_DEPTH = 100
_COMMENT = re.compile(r"""(?:[^#"']|"(?:\\.|[^"\\])*"|'[^']*')*(#.*)""")


def parse(text: str) -> dict[str, Any]:
    """Raises TOMLKitError.

    tomlkit decides what is valid, because it also reads TOML 1.1. It is many times slower than
    tomllib, so it reads only what tomllib cannot.
    """
    if all(line.count(".") < _MAX_KEY_DEPTH for line in text.split("\n")):
        with contextlib.suppress(ValueError, RecursionError):
            return tomllib.loads(text)
    return tomlkit.parse(text).unwrap()


def assign(text: str, path: Sequence[str], value: object) -> str:
    """Set the key at `path`, or remove it if `value` is None. Raises TOMLKitError."""
    document = tomlkit.parse(text)
    table: Any = document
    key, *below = path
    while below and key in table:
        table = table[key]
        key, *below = below

    if value is None:
        if below or key not in table:
            return text
        del table[key]
    elif below:
        table[key] = nested(below, value)
    elif _is_extension(table.get(key), value):
        assert isinstance(value, list)
        # A new array would lose the old one's line breaks and comments.
        table[key].extend(value[len(table[key]) :])
    else:
        table[key] = value
    return _restore_comments(text, document.as_string())


def nested(path: Sequence[str], value: object) -> object:
    """Return {"a": {"b": value}} for the path a, b."""
    for key in reversed(path):
        value = {key: value}
    return value


def _is_extension(old: object, new: object) -> bool:
    return isinstance(old, list) and isinstance(new, list) and new[: len(old)] == old


def _restore_comments(old: str, new: str) -> str:
    """tomlkit gives the comments above a table to the table before, and deletes them with it."""
    before = old.splitlines(keepends=True)
    after = new.splitlines(keepends=True)
    lost = Counter(_comments(before)) - Counter(_comments(after))
    matcher = difflib.SequenceMatcher(None, before, after, autojunk=False)
    lines: list[str] = []
    for change, old_start, old_end, new_start, new_end in matcher.get_opcodes():
        if change != "equal":
            for comment in _comments(before[old_start:old_end]):
                if lost[comment] > 0:
                    lost[comment] -= 1
                    lines.append(f"{comment}\n")
        lines += after[new_start:new_end]
    return "".join(lines)


def _comments(lines: list[str]) -> list[str]:
    return [found[1] for found in map(_COMMENT.match, lines) if found]
