"""The result of one check."""

from dataclasses import dataclass
from typing import Literal, Self

from mcpd.base.text import one_line


@dataclass(frozen=True)
class Verdict:
    """A failure means that some server cannot run. A warning means that all can, but less well."""

    status: Literal["ok", "warning", "failure"]
    detail: str
    fix: str | None = None

    @classmethod
    def failure(cls, cause: str, fix: str) -> Self:
        """The texts may quote a program's output, so each is put on one line."""
        return cls("failure", one_line(cause), one_line(fix) or None)
