"""Matches tool names against the allow, deny and ask lists of a unit or a profile."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Protocol


class NameRules(Protocol):
    @property
    def allow(self) -> Sequence[str]: ...
    @property
    def deny(self) -> Sequence[str]: ...
    @property
    def ask(self) -> Sequence[str]: ...


def permits(rules: NameRules, *spellings: str) -> bool:
    """Return whether some spelling of a name is allowed and none is denied."""
    return _matches(rules.allow, spellings) and not _matches(rules.deny, spellings)


def asks(rules: NameRules, *spellings: str) -> bool:
    return _matches(rules.ask, spellings)


def restricts(rules: NameRules) -> bool:
    return bool(rules.deny or rules.ask) or "*" not in rules.allow


def _matches(patterns: Sequence[str], spellings: Sequence[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns for name in spellings)
