"""The terminal's side of `mcpd.manage.interaction`."""

import contextlib
import shutil
import sys
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import click

from mcpd.base.text import one_line
from mcpd.cli.output import terminal
from mcpd.cli.output.printing import say, tell
from mcpd.manage.interaction import Questions

if TYPE_CHECKING:
    from mcpd.protocol.control import UnitReview

_CLEAR_LINE = "\r\x1b[K"
_LABEL_WIDTH = 9
_LONGEST_ESCAPE = 10  # `one_line` writes at most this many characters for one.


class TerminalQuestions(Questions):
    """Asks on stdin. If the input has ended, the answer is the default."""

    can_ask = True

    def __init__(self, server: str = "") -> None:
        self._prefix = f"{one_line(server)}: " if server else ""

    def about(self, server: str) -> Questions:
        return TerminalQuestions(server)

    def confirm(self, question: str) -> bool:
        return self._ask(f"{question} [y/N]").lower() in ("y", "yes")

    def text(self, question: str, default: str = "") -> str:
        if default:
            question = f"{question} [{default}]"
        return self._ask(question) or default

    def secret(self, question: str) -> str:
        return self._ask(question, hidden=True)

    def _ask(self, question: str, *, hidden: bool = False) -> str:
        text = self._prefix + one_line(question)
        if not sys.stdin.isatty():
            say(text, err=True)
            return sys.stdin.readline().strip()
        return str(click.prompt(text, "", hide_input=hidden, show_default=False)).strip()


class TerminalReporter:
    """Implements `Reporter` on stdout and stderr."""

    def say(self, text: str) -> None:
        tell(text)

    def warn(self, text: str) -> None:
        tell(text, err=True)

    def fact(self, label: str, value: str) -> None:
        whole = one_line(value, len(value) * _LONGEST_ESCAPE)
        indent = " " * (_LABEL_WIDTH + len(": "))
        terminal.show(terminal.folded(f"{label:>{_LABEL_WIDTH}}: {whole}", indent=indent))

    @contextlib.contextmanager
    def progress(self) -> Iterator[Callable[[str], None]]:
        try:
            yield lambda line: _replace_line(f"  {line}")
        finally:
            _replace_line("")

    def review(self, review: "UnitReview") -> None:
        from mcpd.cli.output import reviews

        reviews.offer(review)


def _replace_line(text: str) -> None:
    if sys.stderr.isatty():
        width = shutil.get_terminal_size().columns - 1
        click.echo(_CLEAR_LINE + one_line(text, width), nl=False, err=True)
