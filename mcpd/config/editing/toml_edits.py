"""Changes one key of a TOML text, while the comments and the layout around it stay."""

import difflib
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

import tomlkit

from mcpd.config.toml import nested

_COMMENT = re.compile(r"""(?:[^#"']|"(?:\\.|[^"\\])*"|'[^']*')*(#.*)""")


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
