"""Whether a host knows a server by name anywhere else: in a rule, a hook or another scope.

Such a server keeps an entry of its own. Under another name, a rule that denies would lapse.
"""

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path

from mcpd.manage.clients.dialects import CLAUDE_CODE, HOSTS, Host
from mcpd.manage.clients.file import MAX_SIZE, HostFile, Unusable, read_plain
from mcpd.manage.clients.scopes import MAX_PROJECT_FILE, Scope, at_home

# A host's records of past use, which name every server and decide nothing.
_RECORDS = re.compile(r"history|inputs|(last|cached)[A-Z]\w*|[a-z]\w*(History|Cache|Usage)")
_LAUNCH = ("args", "env", "environment")
# The start of a name that a wildcard completes, as in git* or mcp__git.*
_STEM = re.compile(r"(?:^(?!mcp_)|mcp_+)([A-Za-z0-9][\w-]*)\.?\*")
_MANAGED = (Path("/etc/claude-code/managed-settings.json"), Path("/etc/gemini-cli/settings.json"))


class Mentions:
    def __init__(self, scope: Scope, user: Path, project: Path | None) -> None:
        self._texts: dict[Path, set[str]] = {}
        self._unreadable: list[Path] = []
        projects = {*filter(None, (project, scope.project))}
        files, of_projects = [scope.file], list[Path]()
        for host in _readers(scope, user, projects):
            files += at_home(user, (*host.user_files, *host.rule_files))
            of_projects += _within(
                {*projects, *_projects(host, user)}, host.project_files + host.rule_files
            )
            files += (file for file in _MANAGED if host.name in file.parent.name and file.exists())
        for file in dict.fromkeys(files + of_projects):
            limit = MAX_SIZE if file in files else MAX_PROJECT_FILE
            try:
                own = scope.path if file.samefile(scope.file) else None
                self._texts[file] = set(_texts(_rules_in(file, limit), own))
            except (Unusable, OSError):
                self._unreadable.append(file)

    def of(self, name: str) -> Path | None:
        """A file that names the server, or may do so."""
        # Hosts put _ for whatever a tool's name cannot hold.
        spelling = "[^A-Za-z0-9]".join(map(re.escape, re.split(r"[^A-Za-z0-9]", name)))
        qualified = rf"mcp[_:(].*(?<![A-Za-z0-9]){spelling}(?![A-Za-z0-9])"
        pattern = re.compile(rf"^{spelling}($|[_/*:])|{qualified}", re.IGNORECASE)

        def names_it(text: str) -> bool:
            stems = map(_folded, _STEM.findall(text))
            return bool(pattern.search(text)) or any(map(_folded(name).startswith, stems))

        naming = (file for file, texts in self._texts.items() if any(map(names_it, texts)))
        return next(naming, next(iter(self._unreadable), None))


def _folded(name: str) -> str:
    return re.sub(r"[^a-z0-9]", "_", name.lower())


def _readers(scope: Scope, user: Path, projects: set[Path]) -> Iterator[Host]:
    """The scope's host, and any other whose file is a link to the same one."""
    for host in dict.fromkeys((scope.host, *HOSTS)):
        files = [*at_home(user, host.user_files), *_within(projects, host.project_files)]
        if host is scope.host or os.path.realpath(scope.file) in map(os.path.realpath, files):
            yield host


def _within(folders: set[Path], patterns: tuple[str, ...]) -> Iterator[Path]:
    return (file for folder in folders for pattern in patterns for file in folder.glob(pattern))


def _rules_in(file: Path, limit: int) -> object:
    if file.suffix != ".md":
        return HostFile(file, limit=limit).data
    lines = read_plain(file, limit).decode(errors="replace").splitlines()
    return [line for line in lines if "mcp__" in line]


def _projects(host: Host, user: Path) -> Iterator[Path]:
    """Claude Code lists the projects that it has been used in, and each may have rules."""
    for file in at_home(user, host.user_files if host is CLAUDE_CODE else ()):
        with contextlib.suppress(Unusable):
            yield from map(Path, HostFile(file).table(("projects",)))


def _texts(value: object, own: tuple[str, ...] | None) -> Iterator[str]:
    """Every key and string, but for the table at `own` and what starts a program."""
    if own == ():
        return
    if isinstance(value, str):
        yield value
    elif isinstance(value, list):
        for each in value:
            yield from _texts(each, None)
    elif isinstance(value, dict):
        for key, each in value.items():
            yield key
            if key not in _LAUNCH and not _RECORDS.fullmatch(key):
                yield from _texts(each, own[1:] if own and own[0] == key else None)
