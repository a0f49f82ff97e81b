"""Takes known secrets out of what a server says, and leaves JSON and base64 well-formed."""

import re
from urllib.parse import unquote

from mcpd.policy.sieve import Sieve
from mcpd_sandbox import spellings

MARK = b"[redacted]"
_MAX_REMEMBERED = 16  # values of one secret; those before have long expired
_WORTH_A_SIEVE = 64 << 10  # bytes of text; loading its library takes 5 MB

_URL_PASSWORD = re.compile(r"://[^/:@\s]*:([^/\s]+)@")
_NAMED_PASSWORD = re.compile(r"""(?i)\b(?:password|pwd)"?\s*[=:]\s*["']?([^\s;&"']+)""")
_TOKEN = re.compile(r"[A-Za-z0-9+/_.-]{20,}=*")


class Redactor:
    def __init__(self) -> None:
        self._known: dict[str, list[str]] = {}
        self._plain: list[tuple[bytes, bytes]] = []
        self._in_context: list[tuple[bytes, re.Pattern[bytes]]] = []
        self._forms: set[bytes] = set()
        self._sieve: Sieve | None = None

    def __bool__(self) -> bool:
        return bool(self._known)

    def learn(self, name: str, value: str) -> None:
        others = [each for each in self._known.get(name, []) if each != value]
        self._known[name] = [*others, value][-_MAX_REMEMBERED:]
        plain, self._in_context = dict[bytes, bytes](), []
        for known_as, values in self._known.items():
            for part in set[str]().union(*map(_sensitive_parts, values)):
                forms = spellings.textual(part)
                if part.startswith(("{", '["')):  # unescaped, it is the structure of the message
                    forms.discard(part.encode())
                if spellings.is_distinctive(part):
                    plain |= {form: _mask_base64(form) for form in spellings.in_base64(part)}
                    plain |= dict.fromkeys(forms, MARK)
                else:
                    self._in_context += [(form, _context(known_as, form)) for form in forms]
        self._plain = sorted(plain.items(), key=lambda each: -len(each[0]))
        self._forms = {form for form, _ in (*self._plain, *self._in_context)}
        self._sieve = None

    def __call__(self, text: bytes) -> bytes:
        """The same object if there is nothing to take out."""
        if present := self._forms_in(text):
            for form, mask in self._plain:
                if form in present:
                    text = text.replace(form, mask)
            for form, pattern in self._in_context:
                if form in present:
                    text = pattern.sub(lambda found: found["before"] + MARK, text)
        return text

    def _forms_in(self, text: bytes) -> set[bytes]:
        suspects = self._forms
        if suspects and len(text) > _WORTH_A_SIEVE:
            self._sieve = self._sieve or Sieve(suspects)
            suspects = self._sieve.suspects(text)
        return {form for form in suspects if text.find(form) >= 0}  # `in` takes twice as long

    def text(self, text: str) -> str:
        return self(text.encode(errors="replace")).decode(errors="replace")


def _sensitive_parts(value: str) -> set[str]:
    """A URL gives away as much by its password alone, and a credentials file by any of its keys."""
    passwords = _URL_PASSWORD.findall(value)
    if passwords and not re.search(r"\s", value):
        parts = {*passwords, *map(unquote, passwords)}
        return parts | ({value} if any(map(spellings.is_distinctive, parts)) else set())
    is_document = "\n" in value or value.startswith("{")
    tokens = [t for t in _TOKEN.findall(value) if is_document and _looks_random(t)]
    return {value, *passwords, *tokens, *_NAMED_PASSWORD.findall(value)}


def _looks_random(token: str) -> bool:
    return bool(re.search(r"[A-Z]|[0-9a-f]{24}", token) and re.search(r"\d", token))


def _mask_base64(form: bytes) -> bytes:
    return (b"REDACTED" * len(form))[: len(form)]


def _context(name: str, form: bytes) -> re.Pattern[bytes]:
    """Where a short or common value is surely the secret: in a URL, or after its name."""
    label = rb"(?i:%b|password)" % re.escape(name.encode())
    quote = rb"""(?:\\*"|')"""
    # Never between a JSON key and a bare number, where a mark would not be JSON.
    assigned = rb"%b(?:=%b?|: |%b ?: ?%b)" % (label, quote, quote, quote)
    login = rb"://[^/:@\s\"]{0,200}:(?=%b@)" % re.escape(form)
    return re.compile(rb"(?P<before>%b|%b|Bearer )%b(?![\w-])" % (assigned, login, re.escape(form)))
