"""How a transaction asks the user and reports its progress. The CLI implements both classes."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:  # `mcpd --help` imports this module, and msgspec is slow to import.
    from mcpd.protocol.control import UnitReview


class Questions:
    """Questions that have a safe default. This class asks nobody, and returns the default."""

    can_ask = False

    def about(self, server: str) -> "Questions":
        """Return questions that start with the server's name."""
        return self

    def confirm(self, question: str) -> bool:
        return False

    def text(self, question: str, default: str = "") -> str:
        return default

    def secret(self, question: str) -> str:
        return ""


class Reporter(Protocol):
    """Shows the user what a transaction does. A server may have written any of the text."""

    def say(self, text: str) -> None: ...

    def warn(self, text: str) -> None:
        """Show text that is not a part of the command's result."""

    def fact(self, label: str, value: str) -> None:
        """Show one fact about a unit, in full, because the user may be about to agree to it."""

    def progress(self) -> AbstractContextManager[Callable[[str], None]]:
        """Provide a function that shows the latest line of a long step, until the block ends."""

    def review(self, review: "UnitReview") -> None:
        """Show a unit's definitions that wait for the user's approval."""
