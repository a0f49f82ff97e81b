"""Formats sizes, times and counts in a few characters each."""

from collections.abc import Sequence

_SIZES = (("G", 1 << 30), ("M", 1 << 20), ("K", 1 << 10), ("B", 1))
_AGES = (("d", 86400), ("h", 3600), ("min", 60), ("s", 1))
_COUNTS = (("G", 10**9), ("M", 10**6), ("k", 10**3), ("", 1))
_MAX_EXACT_COUNT = 99_999


def _short(number: float) -> str:
    return f"{number:.1f}".removesuffix(".0") if number < 10 else f"{number:.0f}"


def _scaled(number: float, units: Sequence[tuple[str, int]]) -> tuple[float, str]:
    """Return the number in the largest unit that it reaches, and that unit's suffix."""
    for suffix, step in units:
        if number >= step:
            return number / step, suffix
    smallest, _ = units[-1]
    return number, smallest


def size(amount: int) -> str:
    number, suffix = _scaled(amount, _SIZES)
    return _short(number) + suffix


def count(amount: int) -> str:
    if amount <= _MAX_EXACT_COUNT:
        return str(amount)
    number, suffix = _scaled(amount, _COUNTS)
    return _short(number) + suffix


def counted(amount: int, noun: str) -> str:
    """Return, for example, "1 tool" or "2 tools"."""
    return f"1 {noun}" if amount == 1 else f"{amount} {noun}s"


def age(seconds: float) -> str:
    number, suffix = _scaled(max(0, seconds), _AGES)
    return f"{int(number)}{suffix}"


def duration(seconds: float) -> str:
    return f"{seconds * 1000:g}ms" if seconds < 1 else f"{seconds:g}s"


def rate(calls: int, seconds: float) -> str:
    if calls >= seconds:
        return f"{_short(calls / seconds)}/s"
    if calls * 60 >= seconds:
        return f"{_short(calls * 60 / seconds)}/min"
    return f"{_short(calls * 3600 / seconds)}/h"


def quantile(bounds: Sequence[float], counts: Sequence[int], share: float) -> str:
    """Return the lowest bound of a histogram that has `share` of the calls below it.

    `counts` has one more item than `bounds`, for the calls above every bound.
    """
    total = sum(counts)
    if total == 0:
        return "-"
    below = 0
    for bound, in_bucket in zip(bounds, counts, strict=False):
        below += in_bucket
        if below >= share * total:
            return f"<{duration(bound)}"
    return f">{duration(bounds[-1])}"
