"""Units and settings share these kinds of value."""

import re
from typing import Annotated, Any, ClassVar, Self

import msgspec

# Text has no NUL, because no command line, environment or path can hold one.
Text = Annotated[str, msgspec.Meta(pattern=r"\A[^\x00]*\Z")]

# A key leads to a value through table names, its own name, and perhaps an index.
Key = tuple[str | int, ...]


class Section(msgspec.Struct, frozen=True):
    """A section is a TOML table with fixed keys."""

    # People bring these keys from other formats. Each value says what to write instead.
    MISPLACED: ClassVar[dict[str, str]] = {}


def like(example: str, **constraints: Any) -> msgspec.Meta:
    """Annotate a key with the example that an error about it offers as the fix."""
    return msgspec.Meta(examples=[example], **constraints)


class Seconds(float):
    @classmethod
    def parse(cls, value: object) -> Self:
        scales = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
        return cls(_quantity(value, r"(ms|s|m|h|d)", scales, "ms, s, m, h or d"))


class Bytes(int):
    @classmethod
    def parse(cls, value: object) -> Self:
        scales: dict[str, float] = {"k": 1 << 10, "m": 1 << 20, "g": 1 << 30}
        return cls(_quantity(value, r"([kmg])(?:i?b)?", scales, "K, M or G"))


class Rate:
    """A rate allows a number of calls in each period."""

    _PERIODS: ClassVar = {"s": 1, "m": 60, "h": 3600, "d": 86400}

    def __init__(self, calls: int, per: str) -> None:
        self.calls = calls
        self.period = self._PERIODS[per]
        self._text = f"{calls}/{per}"

    def __repr__(self) -> str:
        return self._text

    def __eq__(self, other: object) -> bool:
        return repr(self) == repr(other)

    def __hash__(self) -> int:
        return hash(self._text)

    @classmethod
    def parse(cls, value: object) -> Self:
        found = re.fullmatch(r"\s*([1-9]\d{0,4}|100000) ?/ ?([smhd])\s*", str(value))
        if found:
            return cls(int(found[1]), found[2])
        raise ValueError("expected a number from 1 to 100,000 followed by /s, /m, /h or /d")


def _quantity(value: object, suffix: str, scales: dict[str, float], suffixes: str) -> float:
    found = re.fullmatch(rf"\s*(\d{{1,12}}(?:\.\d+)?) ?{suffix}\s*", str(value), re.IGNORECASE)
    if not found or float(found[1]) == 0:
        raise ValueError(f"expected a number above zero followed by {suffixes}")
    return float(found[1]) * scales[found[2].lower()]
