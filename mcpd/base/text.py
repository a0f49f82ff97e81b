"""These functions keep untrusted text from controlling a terminal, forging a line or hiding."""

import json
import re

# This matches controls other than tab and newline, line separators, and bidirectional controls.
_ACTIVE = re.compile(
    r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]",
)

# Tag characters show as nothing, but a model reads them as ASCII. Their one use is in three flags.
_TAG_BASE = 0xE0000
_BLACK_FLAG = "\U0001f3f4"
_FLAGS = [
    _BLACK_FLAG + "".join(chr(_TAG_BASE + ord(letter)) for letter in f"{region}\x7f")
    for region in ("gbeng", "gbsct", "gbwls")
]
_FLAG_OR_TAGS = re.compile(f"({'|'.join(_FLAGS)})|[\U000e0000-\U000e007f]+")
_SPELLED_TAGS = {code: f"<U+{code:X}>" for code in range(_TAG_BASE, _TAG_BASE + 128)}
# The pattern starts with literal text, because that is found faster.
_TAG_ESCAPE = re.compile(rb"40\\u(?<=\\u[dD][bB]40\\u)")
_ESCAPES = re.compile(rb"(?:\\u(?i:d83c)\\u(?i:dff4)|\\u(?i:db40)\\u(?i:dc[0-7][0-9a-f]))+")


def spell_tags(text: str) -> str:
    """Replace invisible tag characters with their code points, as in <U+E0041>."""
    if text.isascii():
        return text
    return _FLAG_OR_TAGS.sub(lambda found: found[1] or found[0].translate(_SPELLED_TAGS), text)


def may_hold_tags(document: bytes) -> bool:
    """Check JSON quickly. A search for one byte is many times as fast as any other search."""
    if document.find(0xF3) >= 0:  # Every tag character starts with this byte in UTF-8.
        return True
    return document.find(b"\\") >= 0 and _TAG_ESCAPE.search(document) is not None


def spell_tags_in_json(document: bytes) -> bytes:
    """Do `spell_tags` to a document, which must be valid JSON and stays valid."""
    # With escaped backslashes out of the way, each one that is left begins an escape.
    plain = document.replace(b"\\\\", b"\0")
    plain = _ESCAPES.sub(lambda found: json.loads(b'"%b"' % found[0]).encode(), plain)
    return spell_tags(plain.decode()).encode().replace(b"\0", b"\\\\")


def inert(text: str) -> str:
    """Escape whatever a terminal would obey. The escapes are valid inside JSON strings too."""
    return _ACTIVE.sub(lambda found: f"\\u{ord(found[0]):04x}", spell_tags(text))


def one_line(text: str, limit: int = 2000) -> str:
    """Make `text` inert, and put it on a single line of at most `limit` characters."""
    line = inert(" ".join(text[: 4 * limit].split()))
    return line if len(line) <= limit else line[: limit - 1] + "…"
