"""Fills in the values that a server.json leaves to the user.

Each value remembers who wrote it. Only the user's own text can lead to a grant, and only the
user's own secret can be hidden, so an entry cannot hide its text from the user.
"""

import os
import re
import shlex
from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import quote

from mcpd.base.text import one_line
from mcpd.manage.drafting.errors import DraftError
from mcpd.manage.drafting.serverjson import Input
from mcpd.manage.interaction import Questions

_MAX_LENGTH = 8000
_VARIABLE = re.compile(r"\{[^{}]*\}")


class InputValue(NamedTuple):
    text: str
    is_users: bool = False  # The user wrote all of the text.
    is_secret: bool = False  # The text contains a secret that the user gave.


class Inputs:
    """This never reads the user's environment, because an entry could name any variable in it."""

    def __init__(self, given: Mapping[str, str], questions: Questions) -> None:
        self.unused = dict(given)  # The entry has no input for these values of --env.
        self.unset: list[str] = []
        self.secrets: list[str] = []
        self._given = given
        self._questions = questions

    def fill(self, label: str, wanted: Input, *, is_url: bool = False) -> InputValue | None:
        """Return None for an optional input that has no value. Raises DraftError."""
        if wanted.value is None:
            return self._answer(label, wanted)
        values: dict[str, InputValue] = {}
        for name, variable in wanted.variables.items():
            reference = f"{{{name}}}"
            if reference not in wanted.value:
                continue
            value = self._variable(name, variable, wanted)
            if value is None:
                return None
            # In a part of a URL, a & or a / would cut a secret in two.
            if is_url and value.is_secret and wanted.value != reference:
                value = value._replace(text=quote(value.text, safe="", errors="replace"))
            values[reference] = value

        value = _substitute(wanted.value, values)
        if not value.is_users:
            check_legible(label, value.text)
        return value

    def _variable(self, name: str, variable: Input, parent: Input) -> InputValue | None:
        if variable.value is not None:
            return InputValue(variable.value)
        return self._answer(name, variable, parent.is_required, parent.is_secret)

    def _answer(
        self, label: str, wanted: Input, is_required: bool = False, is_secret: bool = False
    ) -> InputValue | None:
        is_required = is_required or wanted.is_required
        is_secret = is_secret or wanted.is_secret
        self.unused.pop(label, None)
        answer = ""
        if label in self._given:
            answer = self._given[label]
            if not answer and wanted.type == "named":  # The user wants the flag without a value.
                return InputValue("", is_users=True)
        elif is_secret:
            answer = self._questions.secret(_question(label, wanted, is_required))
        elif is_required:
            answer = self._questions.text(_question(label, wanted, is_required))

        if not answer:
            if wanted.default and not is_secret:
                check_legible(label, wanted.default)
                return InputValue(wanted.default)
            if is_required:
                fix = f"type it at the prompt, or pass -e {shlex.quote(label)}=VALUE"
                raise DraftError(f"it needs {label}", fix)
            self.unset.append(label)
            return None

        if wanted.choices and answer not in wanted.choices:
            raise DraftError(f"{label} must be one of {', '.join(wanted.choices)}")
        if is_secret:
            self.secrets.append(answer)
        elif wanted.format == "filepath" and not answer.startswith("${"):
            answer = os.path.abspath(os.path.expanduser(answer))
        return InputValue(answer, is_users=True, is_secret=is_secret)


def _substitute(text: str, values: Mapping[str, InputValue]) -> InputValue:
    if text in values:
        return values[text]

    def text_of(found: re.Match[str]) -> str:
        return values[found[0]].text if found[0] in values else found[0]

    is_secret = any(value.is_secret for value in values.values())
    return InputValue(_VARIABLE.sub(text_of, text), is_secret=is_secret)


def _question(label: str, wanted: Input, is_required: bool) -> str:
    remarks = [one_line(wanted.description, 120), " or ".join(wanted.choices)]
    if not is_required:
        remarks.append("optional")
    if wanted.default and not wanted.is_secret:
        remarks.append(f"default {wanted.default}")
    explanation = "; ".join(filter(None, remarks))
    return f"{label} ({explanation})" if explanation else label


def check_legible(label: str, text: str) -> None:
    """Raises DraftError unless the user can read all of an entry's text."""
    if len(text) > _MAX_LENGTH or not text.isprintable():
        raise DraftError(f"its value for {label} is too long, or holds a control character")
