"""The ways in which a secret can turn up in other text."""

import base64
import json
import re
from urllib.parse import quote, quote_plus

_COMMON = re.compile(
    r"(my|super)?(password|passw0rd|postgres(ql)?|mysql|admin|secret|changeme|root|test|qwerty)"
    r"[-_!]?\d*!?",
    re.IGNORECASE,
)
_WORDS = re.compile(r"[A-Za-z_. -]+")
_HTML_SAFE = {ord(character): f"\\u{ord(character):04x}" for character in "<>&"}  # as Go writes


def is_distinctive(value: str) -> bool:
    """Whether finding this in some text means that the secret is there, rather than chance."""
    if _COMMON.fullmatch(value) or len(set(value)) < 5:
        return False
    return len(value) >= (20 if value.isdigit() else 14 if _WORDS.fullmatch(value) else 8)


def textual(value: str) -> set[bytes]:
    """Plain, in a URL, in JSON, and in JSON that is itself inside a JSON string."""
    once = _escaped(value)
    twice = {each for text in once for each in _escaped(text)}
    forms = {value, quote(value, safe=""), quote_plus(value), *once, *twice}
    return {form.encode() for form in forms}


def _escaped(text: str) -> set[str]:
    forms = {json.dumps(text, ensure_ascii=is_ascii)[1:-1] for is_ascii in (True, False)}
    return forms | {f.replace("/", "\\/") for f in forms} | {f.translate(_HTML_SAFE) for f in forms}


def in_base64(value: str) -> set[bytes]:
    """The characters that depend only on the value, wherever in a group of three it starts."""
    data, forms = value.encode(), set[bytes]()
    for lead in range(3):
        first, last = -(-lead * 4 // 3), (lead + len(data)) * 4 // 3
        for encode in base64.b64encode, base64.urlsafe_b64encode:
            forms.add(encode(bytes(lead) + data)[first:last])
    return forms
