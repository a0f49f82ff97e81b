"""Records how to turn an edited text back into the earlier one. This module does no I/O.

A reversal holds only what the edit took out, so that the import record has no copy of a file's
other secrets. The text is cut into whole strings, comments and words, so that a secret is never
cut in two and can still be replaced by a placeholder.
"""

import re
from collections.abc import Callable, Sequence

import msgspec

_WORD = re.compile(
    r'''"""(?s:.*?)"""|\'\'\'(?s:.*?)\'\'\'|"(?:\\.|[^"\\\n])*"|'[^'\n]*\''''
    r"|(?:#|//).*|/\*(?s:.*?)\*/|\w+|\s+|."
)


class Reversal(msgspec.Struct, frozen=True, array_like=True):
    """The pieces replace a span of the edited text. A number stands for that word of the span."""

    start: int
    end: int
    pieces: list[str | int]


def reversal_between(before: str, after: str) -> Reversal:
    old = _WORD.findall(before)
    new = _WORD.findall(after)
    head = _common_prefix_length(old, new)
    tail = _common_prefix_length(old[head:][::-1], new[head:][::-1])
    span = "".join(new[head : len(new) - tail])
    start = sum(map(len, new[:head]))
    numbers = {word: number for number, word in enumerate(_WORD.findall(span))}
    pieces = [numbers.get(word, word) for word in old[head : len(old) - tail]]
    return Reversal(start, start + len(span), pieces)


def apply_reversals(text: str, reversals: Sequence[Reversal]) -> str:
    """Undo the edits, the last one first."""
    for each in reversed(reversals):
        words = _WORD.findall(text[each.start : each.end])
        earlier = (words[piece] if isinstance(piece, int) else piece for piece in each.pieces)
        text = text[: each.start] + "".join(earlier) + text[each.end :]
    return text


def map_reversals(reversals: Sequence[Reversal], change: Callable[[str], str]) -> list[Reversal]:
    """Apply `change` to all the text that the reversals hold."""
    changed = []
    for each in reversals:
        pieces = [change(piece) if isinstance(piece, str) else piece for piece in each.pieces]
        changed.append(Reversal(each.start, each.end, pieces))
    return changed


def _common_prefix_length(one: list[str], other: list[str]) -> int:
    for number, (word, other_word) in enumerate(zip(one, other, strict=False)):
        if word != other_word:
            return number
    return min(len(one), len(other))
