"""Fills in what a server.json leaves to the user, and keeps their words apart from its own."""

import os
import re
import shlex
from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import quote

from mcpd.base.text import one_line
from mcpd.manage.drafting.draft import Questions
from mcpd.manage.drafting.launch import Unsuitable
from mcpd.manage.drafting.serverjson import Input

_MAX_LENGTH = 8000


class Value(NamedTuple):
    text: str
    is_users: bool = False  # all of it; only then may it lead to a grant
    is_secret: bool = False  # only with a secret of the user's in it: an entry cannot hide its text


class Inputs:
    """The user's environment is never read: an entry could name any variable in it."""

    def __init__(self, given: Mapping[str, str], questions: Questions) -> None:
        self.unused = dict(given)
        self.unset: list[str] = []
        self.secrets: list[str] = []
        self._given = given
        self._questions = questions

    def fill(self, label: str, blank: Input, *, is_url: bool = False) -> Value | None:
        """None for what is optional and has no value. Raises Unsuitable."""
        if blank.value is None:
            return self._answer(label, blank)
        values: dict[str, Value] = {}
        for name, variable in blank.variables.items():
            if f"{{{name}}}" in blank.value:
                is_required = variable.is_required or blank.is_required
                inner = variable.value is not None and Value(variable.value)
                is_secret = variable.is_secret or blank.is_secret
                found = inner or self._answer(name, variable, is_required, is_secret)
                if found is None:
                    return None
                # In a part of a URL, a & or a / would cut a secret in two.
                if is_url and found.is_secret and blank.value != f"{{{name}}}":
                    found = found._replace(text=quote(found.text, safe="", errors="replace"))
                values[f"{{{name}}}"] = found
        if blank.value in values:
            value = values[blank.value]
        else:
            text = re.sub(r"\{[^{}]*\}", lambda m: values.get(m[0], Value(m[0])).text, blank.value)
            value = Value(text, is_secret=any(each.is_secret for each in values.values()))
        return value if value.is_users else value._replace(text=legible(label, value.text))

    def _answer(
        self, label: str, blank: Input, is_required: bool = False, is_secret: bool = False
    ) -> Value | None:
        is_required, is_secret = is_required or blank.is_required, is_secret or blank.is_secret
        self.unused.pop(label, None)
        answer = self._given.get(label, "")
        if label not in self._given and (is_required or is_secret):
            ask = self._questions.secret if is_secret else self._questions.text
            answer = ask(_question(label, blank, is_required))
        if self._given.get(label) == "" and blank.type == "named":
            return Value("", is_users=True)  # the flag alone
        if not answer and blank.default and not is_secret:
            return Value(legible(label, blank.default))
        if not answer and is_required:
            fix = f"type it at the prompt, or pass -e {shlex.quote(label)}=VALUE"
            raise Unsuitable(f"it needs {label}; {fix}")
        if not answer:
            self.unset.append(label)
            return None
        if blank.choices and answer not in blank.choices:
            raise Unsuitable(f"{label} must be one of {', '.join(blank.choices)}")
        if is_secret:
            self.secrets.append(answer)
        elif blank.format == "filepath" and not answer.startswith("${"):
            answer = os.path.abspath(os.path.expanduser(answer))
        return Value(answer, True, is_secret)


def _question(label: str, blank: Input, is_required: bool) -> str:
    remarks = [one_line(blank.description, 120), " or ".join(blank.choices)]
    remarks.append("" if is_required else "optional")
    remarks.append(f"default {blank.default}" if blank.default and not blank.is_secret else "")
    return f"{label} ({'; '.join(filter(None, remarks))})" if any(remarks) else label


def legible(label: str, text: str) -> str:
    """An entry's text, if the user can read all of it. Raises Unsuitable."""
    if len(text) > _MAX_LENGTH or not text.isprintable():
        raise Unsuitable(f"its value for {label} is too long, or holds a control character")
    return text
