"""Resolves the references in an entry, such as ${env:TOKEN}, as its client would.

A project's file is untrusted. It gets none of the user's variables, and can read only files of
its project. The result is a unit's template, in which only ${workspace} is still a reference.
"""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

from mcpd.config.editing.config_file import ConfigFileError, read_regular_file
from mcpd.config.references import WORKSPACE, literal
from mcpd.manage.clients.scopes import MAX_PROJECT_FILE, Scope, check_within
from mcpd.manage.drafting.errors import DraftError

_WORKSPACE_NAMES = ("workspaceFolder", "workspaceRoot", "CLAUDE_PROJECT_DIR")


class UserContext(NamedTuple):
    user: Path
    environment: Mapping[str, str]
    ask: Callable[[str], str | None]  # This asks for a value that the client would prompt for.


class Expander:
    """Its methods raise DraftError."""

    def __init__(self, scope: Scope, context: UserContext) -> None:
        self._scope = scope
        self._context = context
        self.filled: dict[str, str] = {}  # The value of each variable, file or input so far.

    def expand(self, text: str) -> str:
        # The text is escaped after it is joined, or a $ and a value could form a new reference.
        parts = [""]
        position = 0
        for found in self._scope.client.references.finditer(text):
            parts[-1] += text[position : found.start()]
            groups = found.groupdict()
            if (groups.get("variable") or groups.get("special")) in _WORKSPACE_NAMES:
                parts.append("")
            else:
                parts[-1] += self._value(found[0], groups)
            position = found.end()
        parts[-1] += text[position:]
        return WORKSPACE.join(map(literal, parts))

    def _value(self, reference: str, groups: Mapping[str, str]) -> str:
        no_value = DraftError(f"{reference} has no value here", "import without --yes")
        if groups.get("special"):
            known = {"userHome": str(self._context.user), "pathSeparator": "/", "/": "/"}
            if groups["special"] not in known:
                raise no_value
            return known[groups["special"]]

        if groups.get("variable"):
            default = groups.get("default")
            value = self.variable(groups["variable"], default) or default
            if value is None:
                raise self.missing_variable(reference)
        elif groups.get("file"):
            value = self.read(groups["file"]).strip()
        else:
            value = self._ask(groups["input"])
            if value is None:
                raise no_value
        self.filled[reference] = value
        return value

    def variable(self, name: str, default: str | None = None) -> str | None:
        """A project's file gets only what the user types for it."""
        if not self._scope.is_untrusted:
            return self._context.environment.get(name)
        return self._ask(name) if default is None else None

    def missing_variable(self, variable: str) -> DraftError:
        if self._scope.is_untrusted:
            cause = f"it wants {variable}, and a project's file gets none of your variables"
            return DraftError(cause, "import in a terminal without --yes, and type a value")
        return DraftError(f"{variable} has no value here", "export it and import again")

    def _ask(self, name: str) -> str | None:
        # Answers are remembered by question, so a project's question must differ from the user's.
        if self._scope.is_untrusted:
            name += f", which {self._scope.file} asks for"
        return self._context.ask(name)

    def read(self, name: str) -> str:
        """Return the text of a file that the entry names."""
        if WORKSPACE in name and self._scope.project is None:
            raise DraftError(f"it reads {name}, which differs from project to project")
        if name.startswith("~/"):
            name = str(self._context.user) + name[1:]
        folder = self._scope.project or self._scope.file.parent
        path = folder / name.replace(WORKSPACE, str(folder))
        try:
            if self._scope.is_untrusted:
                check_within(path, folder)
            content = read_regular_file(path, MAX_PROJECT_FILE)
            return content.decode("utf-8-sig").replace("\r\n", "\n")
        except (ConfigFileError, ValueError) as error:
            raise DraftError(f"its file cannot be used: {error}") from error
