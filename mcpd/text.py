"""Keeps untrusted text from acting on a terminal or forging a line."""

import re

# Control characters other than tab and newline, line separators, and bidirectional controls.
_ACTIVE = re.compile(
    r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]",
)


def inert(text: str) -> str:
    """Spell out whatever a terminal would obey. The escapes are valid inside JSON strings too."""
    return _ACTIVE.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def one_line(text: str, limit: int = 2000) -> str:
    """`text` made inert, on a single line of at most `limit` characters."""
    line = inert(" ".join(text[: 4 * limit].split()))
    return line if len(line) <= limit else line[: limit - 1] + "…"
