"""Takes known secrets out of what a server says, and leaves JSON and base64 well-formed."""

import re
from collections.abc import Hashable
from urllib.parse import unquote

from mcpd_sandbox.sieve import MIN_LENGTH, Sieve
from mcpd_sandbox.spellings import Spellings, is_distinctive

MARK = b"[redacted]"
_MAX_REMEMBERED = 16  # Older values of one secret have long expired.
_UNGUESSABLE_BITS = 64

_URL_PASSWORD = re.compile(r"://[^/:@\s]*:([^/\s]+)@")
_NAMED_PASSWORD = re.compile(r"""(?i)\b(?:password|pwd)"?\s*[=:]\s*["']?([^\s;&"']+)""")
_TOKEN = re.compile(r"[A-Za-z0-9+/_.-]{20,}=*")
_ORIGIN = re.compile(r"^\w+://[^/@]*(?=/|$)")
_SYLLABLE = re.compile(r"[A-Z]?[a-z]+|[A-Z]+|[0-9]+|[^-_./:@ ]")


class _ValueHistory:
    """It keeps the last values of each secret."""

    def __init__(self) -> None:
        self.values: dict[Hashable, list[str]] = {}

    def add(self, key: Hashable, value: str) -> bool:
        """Return whether the value is new."""
        known = self.values.get(key, [])
        others = [each for each in known if each != value]
        self.values[key] = [*others, value][-_MAX_REMEMBERED:]
        return value not in known


class AllSecrets:
    """These secrets are taken out of every unit's output, whichever unit they belong to.

    A server can see which of its guesses was redacted, for instance in the id of a ping. So this
    holds only what nobody could guess, which ordinary text does not hold by chance either.
    """

    def __init__(self) -> None:
        self._history = _ValueHistory()
        self.parts: dict[str, Spellings] = {}

    def learn(self, unit: str, name: str, value: str) -> None:
        if self._history.add((unit, name), value):
            values = (each for known in self._history.values.values() for each in known)
            parts = {part for each in values for part in _unguessable_parts(each)}
            self.parts = {part: self.parts.get(part) or Spellings(part) for part in parts}


class Redactor:
    """It takes out of one server's output what that server was given, and what `everyone` has."""

    def __init__(self, everyone: AllSecrets | None = None) -> None:
        self.everyone = everyone or AllSecrets()
        self._history = _ValueHistory()
        self._names: dict[Spellings, str] = {}
        self._sieve: Sieve | None = None
        self._shared = self.everyone.parts  # The sieve was made from these.

    def learn(self, name: str, value: str) -> None:
        """The server holds this value, so even a guessable one can be redacted safely."""
        if self._history.add(name, value):
            self._names = {
                Spellings(part): str(known_as)
                for known_as, values in self._history.values.items()
                for part in set[str]().union(*map(_sensitive_parts, values))
            }
            self._sieve = None

    def __call__(self, text: bytes) -> bytes:
        """Return the same object if there is nothing to take out."""
        if not (self._names or self.everyone.parts):
            return text
        if self._sieve is None or self._shared is not self.everyone.parts:
            self._shared = self.everyone.parts
            by_value = self._shared | {secret.value: secret for secret in self._names}
            self._sieve = Sieve(by_value.values())
        clean = text
        for secret in self._sieve.suspects(text):
            if is_distinctive(secret.value):
                clean = secret.replace(clean, lambda _: MARK, in_json=True)
            else:
                clean = _context(self._names[secret], secret).sub(rb"\g<before>" + MARK, clean)
        return text if clean == text else clean

    def text(self, text: str) -> str:
        return self(text.encode(errors="replace")).decode(errors="replace")


def _sensitive_parts(value: str) -> set[str]:
    """A URL gives away as much by its password alone, and a credentials file by any of its keys."""
    passwords = _URL_PASSWORD.findall(value)
    if passwords and not re.search(r"\s", value):
        parts = {*passwords, *map(unquote, passwords)}
        if any(map(is_distinctive, parts)):
            parts.add(value)
        return parts
    is_document = "\n" in value or value.startswith("{")
    tokens = [t for t in _TOKEN.findall(value) if is_document and _looks_random(t)]
    return {value, *passwords, *tokens, *_NAMED_PASSWORD.findall(value)}


def _looks_random(token: str) -> bool:
    return bool(re.search(r"[A-Z]|[0-9a-f]{24}", token) and re.search(r"\d", token))


def _unguessable_parts(value: str) -> set[str]:
    """A whole URL or file is left out, since it is no harder to guess than its password."""
    parts = _sensitive_parts(value)
    if parts != {value}:
        parts.discard(value)
    return {
        part
        for part in parts
        if len(part) >= MIN_LENGTH and is_distinctive(part) and _bits(part) >= _UNGUESSABLE_BITS
    }


def _bits(value: str) -> float:
    """Estimate how hard the value is to guess. A run of letters is taken for a word."""
    bits = 0.0
    for run in _SYLLABLE.findall(_ORIGIN.sub("", value)):
        if run.isdigit():
            bits += 2 + 3.3 * len(run)
        else:
            bits += 2 + max(min(4.7 * len(run), 12), 2.5 * len(run))
    return bits


def _context(name: str, secret: Spellings) -> re.Pattern[bytes]:
    """Match a short or common value where it surely is the secret: in a URL, or after its name."""
    form = b"(?:%b)" % secret.pattern.pattern
    label = rb"(?i:%b|password)" % re.escape(name.encode())
    quote = rb"""(?:\\*"|')"""
    # This never matches a JSON key with a bare number, where the mark would break the JSON.
    assigned = rb"%b(?:=%b?|: |%b ?: ?%b)" % (label, quote, quote, quote)
    login = rb"://[^/:@\s\"]{0,200}:(?=%b@)" % form
    return re.compile(rb"(?P<before>%b|%b|Bearer )%b(?![\w-])" % (assigned, login, form))
