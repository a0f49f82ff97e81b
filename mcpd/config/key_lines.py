"""Finds the line on which a key stands in a TOML text."""

from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError
from tomlkit.items import AoT, Table

from mcpd.config.values import Key

_MARK = "mcpd-line-mark-4c1d"


def line_of(key: Key, text: str) -> int:
    """tomlkit keeps no positions, but it keeps the text: mark the item and look for it."""
    if not key:
        return 1
    try:
        document = tomlkit.parse(text)
    except TOMLKitError:  # It refuses a few valid files, such as very deeply nested ones.
        return 1
    item: Any = document
    for step in key:
        parent = item
        item = item[step]
    while isinstance(item, dict | AoT) and item and not _has_header(item):
        step = next(iter(item)) if isinstance(item, dict) else 0
        parent = item
        item = item[step]
    if _has_header(item):
        item.trivia.indent += _MARK
    else:
        parent[step] = _MARK
    return document.as_string().partition(_MARK)[0].count("\n") + 1


def _has_header(item: object) -> bool:
    return isinstance(item, Table) and not item.is_super_table()
