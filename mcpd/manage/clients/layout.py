"""The way from an edited text back to the earlier one, holding only what the edit took out.

No I/O. The text is cut into whole strings, comments and words, so that no secret is cut in two.
"""

import re
from collections.abc import Callable, Sequence

import msgspec

_WORD = re.compile(
    r'''"""(?s:.*?)"""|\'\'\'(?s:.*?)\'\'\'|"(?:\\.|[^"\\\n])*"|'[^'\n]*\''''
    r"|(?:#|//).*|/\*(?s:.*?)\*/|\w+|\s+|."
)


class Reversal(msgspec.Struct, frozen=True, array_like=True):
    """Replaces a span of the edited text. A number stands for that word of the span."""

    start: int
    end: int
    pieces: list[str | int]


def reversal(before: str, after: str) -> Reversal:
    old, new = _WORD.findall(before), _WORD.findall(after)
    head = _shared_start(old, new)
    tail = _shared_start(old[head:][::-1], new[head:][::-1])
    span = "".join(new[head : len(new) - tail])
    start = sum(map(len, new[:head]))
    staying = {word: number for number, word in enumerate(_WORD.findall(span))}
    pieces = [staying.get(word, word) for word in old[head : len(old) - tail]]
    return Reversal(start, start + len(span), pieces)


def reverse(text: str, reversals: Sequence[Reversal]) -> str:
    """Takes the edits back, the last one first."""
    for each in reversed(reversals):
        words = _WORD.findall(text[each.start : each.end])
        earlier = (words[piece] if isinstance(piece, int) else piece for piece in each.pieces)
        text = text[: each.start] + "".join(earlier) + text[each.end :]
    return text


def rewritten(reversals: Sequence[Reversal], change: Callable[[str], str]) -> list[Reversal]:
    """With `change` applied to all the text that they hold."""
    return [
        Reversal(
            each.start, each.end, [change(p) if isinstance(p, str) else p for p in each.pieces]
        )
        for each in reversals
    ]


def _shared_start(one: list[str], other: list[str]) -> int:
    pairs = enumerate(zip(one, other, strict=False))
    return next((number for number, (a, b) in pairs if a != b), min(len(one), len(other)))
