"""Says which secrets a text may hold, in a time that does not depend on near misses.

An ordinary search takes longer the more of a secret matches, and a server can time that over
megabytes of guesses. So the sieve cuts samples from the text at a fixed stride, and looks them up
by Python's keyed hash among pieces of each secret's end. A guess costs the same as any other text
until it holds a whole piece. One pass serves any number of secrets.
"""

import string
from collections.abc import Iterable, Iterator

from mcpd_sandbox.spellings import Spellings, readings

MIN_LENGTH = 16  # a shorter secret has no piece that is long enough, and gets an ordinary search
_MAX_END = 32
_PIECE = 12
_IN_WORDS = (string.ascii_letters + string.digits + string.punctuation).replace('"', "").encode()


class Sieve:
    def __init__(self, secrets: Iterable[Spellings]) -> None:
        self._short: list[tuple[bytes, Spellings]] = []
        ends: list[tuple[bytes, Spellings]] = []
        for secret in secrets:
            for form in secret.folded():
                if len(form) < MIN_LENGTH:
                    self._short.append((form, secret))
                else:  # a token's start is often the same for everyone
                    size = min(max(len(form) * 2 // 3, MIN_LENGTH), _MAX_END)
                    ends.append((form[-size:], secret))
        shortest = min((len(end) for end, _ in ends), default=_MAX_END)
        self._stride = shortest - _PIECE + 1
        self._pieces: dict[bytes, list[Spellings]] = {}
        alphabet = set(_IN_WORDS)
        for end, secret in ends:
            alphabet.update(end.replace(b"+", b" ") if " " in secret.value else end)
            for at in range(len(end) - shortest, len(end) - _PIECE + 1):
                self._pieces.setdefault(end[at : at + _PIECE], []).append(secret)
        self._classes = bytes(byte in alphabet for byte in range(256))
        self._long_word = b"\1" * shortest

    def suspects(self, text: bytes) -> list[Spellings]:
        """Every secret that is in the text, and perhaps others. The longest comes first."""
        found = set[Spellings]()
        if self._short:
            for reading in readings(text):
                found.update(secret for form, secret in self._short if reading.find(form) >= 0)
        if self._pieces and (words := b" ".join(self._long_words(text))):
            for reading in readings(words):
                for piece in self._pieces.keys() & self._samples(reading):
                    found.update(self._pieces[piece])
        return sorted(found, key=_longest_first)

    def _long_words(self, text: bytes) -> Iterator[bytes]:
        """Most text has few words as long as a secret, and the rest needs no samples."""
        classes = text.translate(self._classes)
        start = classes.find(self._long_word)
        while start >= 0:
            end = classes.find(0, start)
            if end < 0:
                end = len(text)
            yield text[start:end]
            start = classes.find(self._long_word, end)

    def _samples(self, text: bytes) -> Iterator[bytes]:
        return (text[at : at + _PIECE] for at in range(0, len(text), self._stride))


def _longest_first(secret: Spellings) -> tuple[int, str]:
    """One secret may hold another."""
    return -len(secret.value), secret.value
