"""The ways in which a secret can turn up in other text."""

import base64
import binascii
import functools
import json
import re
from collections.abc import Callable
from urllib.parse import quote, quote_plus

_COMMON = re.compile(
    r"(my|super)?(password|passw0rd|postgres(ql)?|mysql|admin|secret|changeme|root|test|qwerty)"
    r"[-_!]?\d*!?",
    re.IGNORECASE,
)
_WORDS = re.compile(r"[A-Za-z_. -]+")
_HTML_SAFE = {ord(character): f"\\u{ord(character):04x}" for character in "<>&"}  # as Go writes
_FILLER = b"REDACTED"
_MAX_PATTERN = 4096  # characters; a pattern for more takes too long to compile
_LONE_PERCENT = re.compile(rb"%(?![0-9A-Fa-f]{2})")
_FOLDED = bytes(range(256)).lower().replace(b" ", b"+")
_IN_BASE64 = re.compile(rb"[\w+/-]")

MAX_GROWTH = 8  # no spelling takes more bytes than this for one byte of a value


def is_distinctive(value: str) -> bool:
    """Whether finding this in some text means that the secret is there, rather than chance."""
    if _COMMON.fullmatch(value) or len(set(value)) < 5:
        return False
    return len(value) >= (20 if value.isdigit() else 14 if _WORDS.fullmatch(value) else 8)


class Spellings:
    """One value: plain, in lower case as a host name has it, in a URL, in JSON or in base64."""

    def __init__(self, value: str) -> None:
        self.value = value
        self._cases = {value, value.lower()} if is_distinctive(value) else {value}
        forms = {form for case in self._cases for form in _in_json(case)}
        forms |= {quote(value, safe=""), quote_plus(value)}
        is_json = value.startswith(("{", '["'))  # unescaped, it is the structure of a message
        self._bare = {case.encode() for case in self._cases if is_json}
        self.textual = sorted((form.encode() for form in forms), key=lambda f: (-len(f), f))
        self._base64 = _in_base64(value.encode()) if is_distinctive(value) else {}

    def folded(self) -> set[bytes]:
        """One of these is in one of the `readings` of any text that holds a spelling."""
        forms = {*(form.encode() for form in _in_json(self.value)), *self._base64}
        forms |= {case.encode() for case in self._cases}
        return {reading for form in forms for reading in readings(form)}

    def replace(self, text: bytes, mask: Callable[[bytes], bytes], *, in_json: bool) -> bytes:
        """Put `mask` of each spelling in its place. Base64 gets filler, and so stays base64."""
        for form in self.textual:
            if not (in_json and form in self._bare):
                text = text.replace(form, mask(form))
        if len(self.value) <= _MAX_PATTERN and (b"%" in text or " " in self.value):

            def masked(found: re.Match[bytes]) -> bytes:
                return found[0] if found[0] in self._bare else mask(found[0])

            text = self.pattern.sub(masked, text)
        for form, edges in self._base64.items():
            text = _without_base64(text, form, *edges)
        return text

    @functools.cached_property
    def pattern(self) -> re.Pattern[bytes]:
        """The textual spellings, with any of their characters percent-encoded."""
        choices = set[bytes]()
        for case in self._cases:
            for written in set(zip(*map(_in_json, case), strict=True)):
                choices.add(b"".join(map(_or_percent_encoded, case, written)))
        return re.compile(b"|".join(sorted(choices, key=lambda each: (-len(each), each))))


def readings(text: bytes) -> list[bytes]:
    """The text as it is and percent-decoded, less what spellings differ in: case, + and \\."""
    texts = [text]
    if text.find(b"%") >= 0:
        # Quoted-printable differs only in its escape character, and its decoder is written in C.
        escaped = _LONE_PERCENT.sub(b"%25", text).replace(b"=", b"=3D").replace(b"%", b"=")
        texts.append(binascii.a2b_qp(escaped))
    return [each.translate(_FOLDED, b"\\") for each in texts]


def filler(hidden: bytes) -> bytes:
    """As long as what it hides, so that every stated length stays true."""
    return (_FILLER * (len(hidden) // len(_FILLER) + 1))[: len(hidden)]


def _in_json(text: str) -> list[str]:
    """Plain, in JSON, and in JSON that is itself inside a JSON string, always in one order."""
    once = _escaped(text)
    return [text, *once, *(twice for each in once for twice in _escaped(each))]


def _escaped(text: str) -> list[str]:
    forms = [json.dumps(text, ensure_ascii=is_ascii)[1:-1] for is_ascii in (True, False)]
    slashed = [form.replace("/", "\\/") for form in forms]
    return [*forms, *slashed, *(form.translate(_HTML_SAFE) for form in forms)]


def _or_percent_encoded(character: str, written: str) -> bytes:
    encoded = b"".join(b"%%%02x" % byte for byte in character.encode())
    plus = rb"|\+" if character == " " else b""
    return b"(?:(?i:%b)|%b%b)" % (encoded, re.escape(written.encode()), plus)


def _in_base64(data: bytes) -> dict[bytes, tuple[bool, bool]]:
    """The characters that depend only on the value, wherever in a group of three it starts.

    With each comes whether the character before it, and the one after, hold bits of the value too.
    """
    forms = {}
    for lead in range(3):
        first, last = -(-lead * 4 // 3), (lead + len(data)) * 4 // 3
        for encode in base64.b64encode, base64.urlsafe_b64encode:
            forms[encode(bytes(lead) + data)[first:last]] = lead > 0, (lead + len(data)) % 3 > 0
    return forms


def _without_base64(text: bytes, form: bytes, shares_start: bool, shares_end: bool) -> bytes:
    parts = text.split(form)
    for at in range(1, len(parts)):
        before, after = parts[at - 1], parts[at]
        # "A" is six zero bits, which is also what the end of base64 must be padded with.
        if shares_start and _IN_BASE64.match(before[-1:]) and before[-2:-1] != b"\\":
            parts[at - 1] = before[:-1] + b"A"
        if shares_end and _IN_BASE64.match(after):
            parts[at] = b"A" + after[1:]
    return filler(form).join(parts)
