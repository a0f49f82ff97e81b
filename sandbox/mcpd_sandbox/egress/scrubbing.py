"""This module removes host-bound secrets from replies. It does no I/O.

A server can make a host echo its guesses, so it must learn nothing from a partly right guess:

1. Only a whole secret is ever overwritten.
2. Where a stream is cut depends on the kinds of character in it, and never on whether they match a
   secret.
"""

import string

from mcpd_sandbox.sieve import Sieve
from mcpd_sandbox.spellings import MAX_GROWTH, Spellings, filler, is_distinctive

_MAX_PHRASES = 16
# A secret's spellings consist of the first of these sets that has all of the secret's characters.
_IN_TOKEN = (string.ascii_letters + string.digits + "-_.~+/=:|%\\").encode()
_IN_LINE = bytes(range(256)).translate(None, b"\r\n")
_IN_WORD = _IN_LINE.translate(None, b'\t "]}')
_ALPHABETS = _IN_TOKEN, _IN_WORD, _IN_LINE, bytes(range(256))


class Scrubber:
    """A scrubber overwrites each secret with text of the same length."""

    def __init__(self) -> None:
        self._secrets: dict[str, Spellings] = {}
        self._sieve = Sieve(())
        self._phrases: dict[bytes, bytes] = {}
        self._alphabet = _IN_TOKEN
        self._reach = 0  # No spelling is longer than this.

    def learn(self, value: str, sent_as: bytes = b"", keep: int = 0) -> None:
        """A short or common value is known only in the phrase that it was `sent_as`."""
        if value in self._secrets:
            return
        if is_distinctive(value):
            self._secrets[value] = Spellings(value)
            self._sieve = Sieve(self._secrets.values())
            self._make_room(value.encode())
        elif sent_as:
            self._phrases.pop(sent_as, None)
            self._phrases[sent_as] = sent_as[:keep] + filler(sent_as[keep:])
            self._phrases = dict([*self._phrases.items()][-_MAX_PHRASES:])
            self._make_room(sent_as)

    def _make_room(self, secret: bytes) -> None:
        fitting = next(each for each in _ALPHABETS if not secret.translate(None, each))
        self._alphabet = max(self._alphabet, fitting, key=len)
        self._reach = max(self._reach, MAX_GROWTH * len(secret))

    def scrub(self, text: bytes) -> bytes:
        for secret in self._sieve.suspects(text):
            text = secret.replace(text, filler, in_json=False)
        for phrase in sorted(self._phrases, key=len, reverse=True):
            text = text.replace(phrase, self._phrases[phrase])
        return text

    def last_word(self, text: bytes, end: int) -> int:
        """Return the first place at which a secret that continues past `end` could begin."""
        start = max(end - self._reach, 0)
        return start + len(text[start:end].rstrip(self._alphabet))


class ScrubbedStream:
    """This holds back the last word of its input, until more input shows where that word ends."""

    def __init__(self, scrubber: Scrubber) -> None:
        self._scrubber = scrubber
        self._tail = b""  # This is the last word so far, not yet scrubbed.
        self._gone = 0  # This many bytes of it have been returned already.

    def feed(self, data: bytes) -> bytes:
        text = self._tail + data
        return self._give(text, max(self._scrubber.last_word(text, len(text)), self._gone))

    def release(self) -> bytes:
        """Return what is held back. If it begins a secret, the rest is still overwritten."""
        return self._give(self._tail, len(self._tail))

    def _give(self, text: bytes, end: int) -> bytes:
        given = self._scrubber.scrub(text)[self._gone : end] if end > self._gone else b""
        start = self._scrubber.last_word(text, end)
        self._tail = text[start:]
        self._gone = end - start
        return given
