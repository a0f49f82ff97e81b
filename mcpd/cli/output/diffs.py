"""Turns two versions of a definition into lines that a person can compare.

No change is left out, because the user approves what these lines show.
"""

import difflib
import json
from collections.abc import Iterator

from mcpd.policy.screening import reveal

_CONTEXT_LINES = 2
_MAX_ALIGNED_LINES = 2000  # aligning lines takes quadratic time
_MAX_PATH_LENGTH = 120


def diff(old: object, new: object) -> list[str]:
    """Return lines that start with "+ ", "- " or two spaces. `old` is None for a new definition."""
    before = [] if old is None else list(_lines(old))
    after = list(_lines(new))
    if len(before) + len(after) > _MAX_ALIGNED_LINES:
        return _unaligned_diff(before, after)
    # The first three lines are the two file names and the first hunk's header.
    hunks = list(difflib.unified_diff(before, after, n=_CONTEXT_LINES))[3:]
    return ["  …" if line[0] == "@" else f"{line[0]} {line[1:]}" for line in hunks]


def _unaligned_diff(before: list[str], after: list[str]) -> list[str]:
    """Return the removed lines, and then the whole new version."""
    old_lines = set(before)
    new_lines = set(after)
    removed = [f"- {line}" for line in before if line not in new_lines]
    return removed + [f"  {line}" if line in old_lines else f"+ {line}" for line in after]


def whole(definition: object) -> list[str]:
    return [f"  {line}" for line in _lines(definition)]


def _lines(definition: object) -> Iterator[str]:
    """Yield "path: value" for each value, with the keys sorted.

    This uses a stack and not recursion, because the server decides how deep the JSON is.
    """
    stack: list[tuple[str, object]] = [("", definition)]
    while stack:
        path, value = stack.pop()
        if len(path) > _MAX_PATH_LENGTH:  # print it once, and not for each value below it
            yield f"{path[1:]}:"
            path = ".…"
        if isinstance(value, dict) and value:
            stack += [(f"{path}.{_key(key)}", value[key]) for key in sorted(value, reverse=True)]
        elif isinstance(value, list) and any(isinstance(each, dict | list) for each in value):
            stack += reversed([(f"{path}[{index}]", each) for index, each in enumerate(value)])
        elif isinstance(value, str) and ("\n" in value or not path):
            if path:
                yield f"{path[1:]}:"
            for line in value.split("\n"):
                yield f"  | {reveal(line)}"
        else:
            yield f"{path[1:]}: {_literal(value)}"


def _key(key: str) -> str:
    is_plain = key.lstrip("$").replace("-", "_").isidentifier()
    return reveal(key) if is_plain else _literal(key)


def _literal(value: object) -> str:
    return reveal(json.dumps(value, ensure_ascii=False))
