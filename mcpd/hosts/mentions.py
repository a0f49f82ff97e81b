"""Whether a host knows a server by name anywhere else: in a rule, a hook or another scope.

Such a server keeps an entry of its own. Under another name, a rule that denies would lapse.
"""

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path

from mcpd.hosts.dialects import CLAUDE_CODE, Host
from mcpd.hosts.file import HostFile, Unusable
from mcpd.hosts.scopes import Scope, at_home

# A host's records of past use, which name every server and decide nothing.
_RECORDS = re.compile(r"history|cache|usage|inputs|^last[A-Z]", re.IGNORECASE)
_MANAGED = (Path("/etc/claude-code/managed-settings.json"), Path("/etc/gemini-cli/settings.json"))


class Mentions:
    def __init__(self, scope: Scope, user: Path, project: Path | None) -> None:
        host = scope.host
        self._texts: dict[Path, set[str]] = {}
        self._unreadable: list[Path] = []
        projects = {*filter(None, (project, scope.project)), *_projects(host, user)}
        patterns = (*host.project_files, *host.rule_files)
        files = [
            scope.file,
            *at_home(user, (*host.user_files, *host.rule_files)),
            *(file for folder in projects for pattern in patterns for file in folder.glob(pattern)),
            *(file for file in _MANAGED if host.name in file.parent.name and file.exists()),
        ]
        for file in dict.fromkeys(files):
            try:
                own = scope.path if file.samefile(scope.file) else None
                self._texts[file] = set(_texts(HostFile(file).data, host, own))
            except (Unusable, OSError):
                self._unreadable.append(file)

    def of(self, name: str) -> Path | None:
        """A file that names the server, or may do so."""
        # Hosts put _ for whatever a tool's name cannot hold.
        spelling = "[^A-Za-z0-9]".join(map(re.escape, re.split(r"[^A-Za-z0-9]", name)))
        qualified = rf"mcp[_:(].*(?<![A-Za-z0-9]){spelling}(?![A-Za-z0-9])"
        pattern = re.compile(rf"^{spelling}($|[_/*:])|{qualified}", re.IGNORECASE)
        naming = (file for file, texts in self._texts.items() if any(map(pattern.search, texts)))
        return next(naming, next(iter(self._unreadable), None))


def _projects(host: Host, user: Path) -> Iterator[Path]:
    """Claude Code lists the projects that it has been used in, and each may have rules."""
    for file in at_home(user, host.user_files if host is CLAUDE_CODE else ()):
        with contextlib.suppress(Unusable):
            yield from map(Path, HostFile(file).table(("projects",)))


def _texts(value: object, host: Host, own: tuple[str, ...] | None) -> Iterator[str]:
    """Every key and string, but for the table at `own` and the insides of servers' entries."""
    if own == ():
        return
    if isinstance(value, str):
        yield value[:1000]
    elif isinstance(value, list):
        for each in value:
            yield from _texts(each, host, None)
    elif isinstance(value, dict) and not value.keys() & {"args", "env", "environment"}:
        for key, each in value.items():
            if not _RECORDS.search(key):
                yield key
                yield from _texts(each, host, own[1:] if own and own[0] == key else None)
