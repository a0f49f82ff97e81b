"""Sizes, times and counts, each in a few characters."""

from collections.abc import Sequence

_SIZES = (("G", 1 << 30), ("M", 1 << 20), ("K", 1 << 10))
_AGES = (("d", 86400), ("h", 3600), ("min", 60))
_COUNTS = (("G", 10**9), ("M", 10**6), ("k", 10**3))


def _short(number: float) -> str:
    return f"{number:.1f}".removesuffix(".0") if number < 10 else f"{number:.0f}"


def _scaled(number: float, steps: Sequence[tuple[str, int]], least: str) -> tuple[float, str]:
    return next(((number / step, unit) for unit, step in steps if number >= step), (number, least))


def size(amount: int) -> str:
    number, unit = _scaled(amount, _SIZES, "B")
    return _short(number) + unit


def count(amount: int) -> str:
    number, unit = _scaled(amount, _COUNTS, "")
    return str(amount) if amount < 100_000 else _short(number) + unit


def counted(amount: int, noun: str) -> str:
    return f"{amount} {noun}{'' if amount == 1 else 's'}"


def age(seconds: float) -> str:
    number, unit = _scaled(max(0, seconds), _AGES, "s")
    return f"{int(number)}{unit}"


def duration(seconds: float) -> str:
    return f"{seconds * 1000:g}ms" if seconds < 1 else f"{seconds:g}s"


def rate(calls: int, seconds: float) -> str:
    for unit, span in ("s", 1), ("min", 60), ("h", 3600):
        if (number := calls * span / seconds) >= 1 or unit == "h":
            break
    return f"{_short(number)}/{unit}"


def quantile(bounds: Sequence[float], counts: Sequence[int], share: float) -> str:
    """The bound that this share of a histogram lies under. Its last count is past every bound."""
    total, seen = sum(counts), 0
    for bound, within in zip(bounds, counts, strict=False):
        seen += within
        if seen and seen >= share * total:
            return f"<{duration(bound)}"
    return f">{duration(bounds[-1])}" if total else "-"
