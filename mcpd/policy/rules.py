"""Allow and deny lists of tool names."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Protocol


class Rules(Protocol):
    @property
    def allow(self) -> Sequence[str]: ...
    @property
    def deny(self) -> Sequence[str]: ...


def permits(rules: Rules, *spellings: str) -> bool:
    """Whether some spelling of a name is allowed and none is denied."""

    def matched(patterns: Sequence[str]) -> bool:
        return any(fnmatchcase(name, pattern) for pattern in patterns for name in spellings)

    return matched(rules.allow) and not matched(rules.deny)


def restricts(rules: Rules) -> bool:
    return bool(rules.deny) or "*" not in rules.allow
