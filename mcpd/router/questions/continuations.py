"""Recognises the retry that a server has asked a modern client for.

Such a retry is not a new call. It does not count against the rate, and the user is not asked for
the same consent again.
"""

import hashlib

from mcpd.protocol.messages import Fields, encode, get
from mcpd.router.questions.consent import Consents
from mcpd.router.questions.suspension import subject_of

_MAX_EXPECTED = 256


class Continuations:
    """The retries that one client may still send."""

    def __init__(self) -> None:
        self._expected: list[tuple[bytes, Consents]] = []

    def expect(
        self, unit: str, method: str, params: Fields, result: Fields, consents: Consents
    ) -> None:
        """`result` is the server's `input_required` answer to the call with these params."""
        state = get(result, "requestState", str)
        self._expected.append((_fingerprint(unit, method, params, state), consents))
        del self._expected[:-_MAX_EXPECTED]

    def take(self, unit: str, method: str, params: Fields) -> Consents | None:
        """Return the consents of the call that this one continues, if any. It works once."""
        wanted = _fingerprint(unit, method, params, get(params, "requestState", str))
        for position, (fingerprint, consents) in enumerate(self._expected):
            if fingerprint == wanted:
                del self._expected[position]
                return consents
        return None


def _fingerprint(unit: str, method: str, params: Fields, state: str | None) -> bytes:
    return hashlib.sha256(encode([unit, subject_of(method, params), state])).digest()
