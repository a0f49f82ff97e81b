"""Looks for many strings in one pass over a text."""

from collections.abc import Iterable

_START = 128  # bytes of each string that are looked for; Hyperscan refuses long patterns


class Sieve:
    """For one thread at a time."""

    def __init__(self, strings: Iterable[bytes]) -> None:
        import hyperscan

        self._strings = list(strings)
        self._database = hyperscan.Database()
        self._database.compile(
            # Escaped, because the binding ends a literal at its first NUL.
            [b"".join(rb"\x%02x" % byte for byte in each[:_START]) for each in self._strings],
            flags=hyperscan.HS_FLAG_SINGLEMATCH | hyperscan.HS_FLAG_ALLOWEMPTY,
        )

    def suspects(self, text: bytes) -> set[bytes]:
        """All the strings that are in the text, and any others whose start is."""
        found = set[bytes]()
        self._database.scan(text, lambda number, *_: found.add(self._strings[number]))
        return found
