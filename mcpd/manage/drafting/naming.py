"""Chooses names for new units and profiles."""

import itertools
import re
from collections.abc import Iterable, Iterator

from mcpd.router.names import fold

_MAX_LENGTH = 32


def free_name(wanted: str, qualifier: str = "", taken: Iterable[str] = ()) -> str:
    """Return a valid name like `wanted` that no client could confuse with one of `taken`."""
    folded = set(map(fold, taken))
    return next(name for name in _candidates(wanted, qualifier) if fold(name) not in folded)


def _candidates(wanted: str, qualifier: str) -> Iterator[str]:
    yield _valid_name(wanted, _MAX_LENGTH)
    if qualifier:
        yield _valid_name(f"{wanted[:17]}-{qualifier}", _MAX_LENGTH)
    stem = _valid_name(wanted, _MAX_LENGTH - len("-9999"))
    for number in itertools.count(2):
        yield f"{stem}-{number}"


def _valid_name(text: str, length: int) -> str:
    name = re.sub(r"[^A-Za-z0-9_]+", "-", text)
    name = re.sub(r"[-_]{2,}", "-", name)
    return name[:length].strip("-_") or "server"
