"""The outcome of one check."""

from dataclasses import dataclass
from typing import Literal, Self

from mcpd.base.text import one_line


@dataclass(frozen=True)
class Verdict:
    """After a failure some server cannot run. After a warning all can, but less well."""

    status: Literal["ok", "warning", "failure"]
    detail: str
    fix: str | None = None

    @classmethod
    def of_error(cls, error: Exception | str, subject: str = "", fix: str | None = None) -> Self:
        """A failure, with the fix that ends the error's text, or else with `fix`."""
        cause, _, own_fix = one_line(str(error)).partition("; fix: ")
        return cls("failure", f"{subject}: {cause}" if subject else cause, own_fix or fix)
