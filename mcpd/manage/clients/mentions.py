"""Finds out whether a client knows a server by name elsewhere: in a rule, a hook or a scope.

Such a server keeps an entry of its own. Under another name, a rule that denies one of its tools
would stop working. So a file that cannot be read counts as naming every server.
"""

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path

from mcpd.base.symlinks import real
from mcpd.config.editing.config_file import (
    MAX_SIZE,
    ConfigFile,
    ConfigFileError,
    read_regular_file,
)
from mcpd.manage.clients.formats import CLAUDE_CODE, CLIENTS, ClientFormat
from mcpd.manage.clients.scopes import MAX_PROJECT_FILE, Scope, at_home

# These keys hold a client's records of past use, which name every server and decide nothing.
_HISTORY_KEYS = re.compile(r"history|inputs|(last|cached)[A-Z]\w*|[a-z]\w*(History|Cache|Usage)")
_LAUNCH_KEYS = ("args", "env", "environment")
# This finds the start of a name that a wildcard completes, as in git* or mcp__git.*
_WILDCARD_PREFIX = re.compile(r"(?:^(?!mcp_)|mcp_+)([A-Za-z0-9][\w-]*)\.?\*")
_MANAGED = (Path("/etc/claude-code/managed-settings.json"), Path("/etc/gemini-cli/settings.json"))


class Mentions:
    """The texts of all the files that may refer to the entries of one scope."""

    def __init__(self, scope: Scope, user: Path, project: Path | None) -> None:
        projects = {folder for folder in (project, scope.project) if folder}
        own_files = [scope.file]
        project_files: list[Path] = []
        for client in _clients_reading(scope, user, projects):
            own_files += at_home(user, client.user_files + client.rule_files)
            own_files += (f for f in _MANAGED if client.name in f.parent.name and f.exists())
            folders = projects.union(_listed_projects(client, user))
            project_files += _find(folders, client.project_files + client.rule_files)

        self._texts: dict[Path, set[str]] = {}
        self._unreadable: list[Path] = []
        for file in dict.fromkeys(own_files + project_files):
            limit = MAX_SIZE if file in own_files else MAX_PROJECT_FILE
            try:
                skipped = scope.path if file.samefile(scope.file) else None
                self._texts[file] = set(_texts(_read_rules(file, limit), skipped))
            except (ConfigFileError, OSError):
                self._unreadable.append(file)

    def file_naming(self, name: str) -> Path | None:
        """Return a file that names the server, or may do so."""
        # Clients write _ for each character that a tool's name cannot contain.
        spelling = "[^A-Za-z0-9]".join(map(re.escape, re.split(r"[^A-Za-z0-9]", name)))
        qualified = rf"mcp[_:(].*(?<![A-Za-z0-9]){spelling}(?![A-Za-z0-9])"
        pattern = re.compile(rf"^{spelling}($|[_/*:])|{qualified}", re.IGNORECASE)

        def names_it(text: str) -> bool:
            if pattern.search(text):
                return True
            prefixes = tuple(map(_normalise, _WILDCARD_PREFIX.findall(text)))
            return _normalise(name).startswith(prefixes)

        for file, texts in self._texts.items():
            if any(map(names_it, texts)):
                return file
        return self._unreadable[0] if self._unreadable else None


def _normalise(name: str) -> str:
    return re.sub(r"[^a-z0-9]", "_", name.lower())


def _clients_reading(scope: Scope, user: Path, projects: set[Path]) -> Iterator[ClientFormat]:
    """Yield the scope's client, and any other whose file is a link to the same file."""
    yield scope.client
    for client in CLIENTS:
        files = [*at_home(user, client.user_files), *_find(projects, client.project_files)]
        if client is not scope.client and real(scope.file) in map(real, files):
            yield client


def _find(folders: set[Path], patterns: tuple[str, ...]) -> Iterator[Path]:
    for folder in folders:
        for pattern in patterns:
            yield from folder.glob(pattern)


def _read_rules(file: Path, limit: int) -> object:
    if file.suffix != ".md":
        return ConfigFile(file, limit=limit).data
    lines = read_regular_file(file, limit).decode(errors="replace").splitlines()
    return [line for line in lines if "mcp__" in line]


def _listed_projects(client: ClientFormat, user: Path) -> Iterator[Path]:
    """Claude Code lists the projects that it has been used in, and each may have rules."""
    if client is not CLAUDE_CODE:
        return
    for file in at_home(user, client.user_files):
        with contextlib.suppress(ConfigFileError):
            yield from map(Path, ConfigFile(file).table(("projects",)))


def _texts(value: object, skipped: tuple[str, ...] | None) -> Iterator[str]:
    """Yield every key and string, except in the table at `skipped` and in a server's launch."""
    if skipped == ():
        return
    if isinstance(value, str):
        yield value
    elif isinstance(value, list):
        for each in value:
            yield from _texts(each, None)
    elif isinstance(value, dict):
        for key, each in value.items():
            yield key
            if key in _LAUNCH_KEYS or _HISTORY_KEYS.fullmatch(key):
                continue
            if skipped and skipped[0] == key:
                yield from _texts(each, skipped[1:])
            else:
                yield from _texts(each, None)
