"""Two versions of a definition as lines that a person can compare. Nothing in them is left out."""

import difflib
import json
from collections.abc import Iterator

from mcpd.policy.screening import reveal

_CONTEXT = 2
_MAX_ALIGNED = 2000  # lines, since aligning them takes quadratic time
_MAX_PATH = 120


def diff(old: object, new: object) -> list[str]:
    """Lines that start with "+ ", "- " or two spaces. `old` is None for a new definition."""
    before, after = [*_lines(old)] if old is not None else [], [*_lines(new)]
    if len(before) + len(after) > _MAX_ALIGNED:
        kept = set(after)
        return [f"- {line}" for line in before if line not in kept] + _marked(after, set(before))
    hunks = list(difflib.unified_diff(before, after, n=_CONTEXT))[3:]
    return ["  …" if line[0] == "@" else f"{line[0]} {line[1:]}" for line in hunks]


def _marked(lines: list[str], known: set[str]) -> list[str]:
    return [f"{' ' if line in known else '+'} {line}" for line in lines]


def whole(definition: object) -> list[str]:
    return [f"  {line}" for line in _lines(definition)]


def _lines(definition: object) -> Iterator[str]:
    """One line for each value, after the way to it, in an order that does not depend on keys'."""
    pending: list[tuple[str, object]] = [("", definition)]
    while pending:
        path, value = pending.pop()
        if len(path) > _MAX_PATH:  # said once, and not for each value beneath it
            yield f"{path[1:]}:"
            path = ".…"
        if isinstance(value, dict) and value:
            pending += [(f"{path}.{_key(k)}", value[k]) for k in sorted(value, reverse=True)]
        elif isinstance(value, list) and any(isinstance(each, dict | list) for each in value):
            pending += reversed([(f"{path}[{n}]", each) for n, each in enumerate(value)])
        elif isinstance(value, str) and ("\n" in value or not path):
            yield from [f"{path[1:]}:"] if path else []
            yield from (f"  | {reveal(line)}" for line in value.split("\n"))
        else:
            yield f"{path[1:]}: {_literal(value)}"


def _key(key: str) -> str:
    return reveal(key) if key.lstrip("$").replace("-", "_").isidentifier() else _literal(key)


def _literal(value: object) -> str:
    return reveal(json.dumps(value, ensure_ascii=False))
