"""What a request asks of the user. mcpd writes every word, and quotes what others have named."""

import json
from collections.abc import Awaitable, Callable, Hashable
from typing import Literal, NamedTuple

from mcpd.policy.screening import reveal

Answer = Literal["no", "yes", "always"]

_MAX_QUOTED = 300


class Question(NamedTuple):
    unit: str
    kind: Literal["read", "write", "host", "rule", "trifecta"]
    subject: str  # This is the path, the host or the tool.
    text: str  # Its first line is the question, and the rest are the consequences.
    key: Hashable  # Two questions about a unit are the same if their keys are equal.
    keep: Callable[[], Awaitable[None]] | None = None  # It carries out `always`, or raises.
    risk: str | None = None  # If there is one, only a terminal can say yes.

    @property
    def answers(self) -> tuple[Answer, ...]:
        """Some clients fill in a form's first value unasked, so that value is `no`."""
        return ("no", "yes", "always") if self.keep else ("no", "yes")


def quoted(name: str) -> str:
    """Return a name in quotes that it cannot end, on one line, with nothing invisible."""
    if len(name) > _MAX_QUOTED:
        half = _MAX_QUOTED // 2
        name = f"{name[:half]}…{name[-half:]}"
    return reveal(json.dumps(name, ensure_ascii=not name.isprintable()))
