"""Finds the tables in which hosts list their servers."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from mcpd.base.symlinks import containing, real
from mcpd.confine import workspace
from mcpd.manage.clients import dialects
from mcpd.manage.clients.dialects import CLAUDE_CODE, HOSTS, UNKNOWN, Host
from mcpd.manage.clients.file import HostFile, Table, Unusable
from mcpd.manage.drafting.reach import repository_of

MAX_PROJECT_FILE = 256 << 10


class Scope(NamedTuple):
    """One table of servers."""

    host: Host
    file: Path
    path: tuple[str, ...]
    project: Path | None  # None if it serves every project

    @property
    def is_foreign(self) -> bool:
        """Whether it is in a project's file, which anyone may have written."""
        return self.project is not None and self.path[:1] != ("projects",)

    def workspace(self, user: Path) -> Path | None:
        """Its project, unless that has gone or is the home folder, which a host may list as one."""
        try:
            return self.project and workspace.named(str(self.project), user.resolve())
        except ValueError:
            return None

    @property
    def entry_name(self) -> str:
        """Of two entries with one name a host takes the nearer, which would hide the other."""
        if self.project is None:
            return "mcpd"
        return "mcpd-local" if self.path[:1] == ("projects",) else "mcpd-project"


class Found(NamedTuple):
    scopes: dict[Scope, Table]
    problems: list[str]


def discover(user: Path, project: Path | None) -> Found:
    """The user's and the project's files, for every host."""
    files = [(host, f, None) for host in HOSTS for f in at_home(user, host.user_files)]
    return _read([*files, *_project_files(project)] if project else files)


def named(files: Iterable[Path], user: Path) -> Found:
    """The given files. A file's place tells whose it is, or else its content does."""
    paths = (Path(os.path.abspath(each)) for each in files)
    return _read(_placed(path, user) for path in paths)


def _placed(file: Path, user: Path) -> tuple[Host, Path, Path | None]:
    """A file with its client, and with its project unless it is the user's own."""
    for host in HOSTS:
        if any(file in (own, real(own)) for own in at_home(user, host.user_files)):
            return host, file, None
    for folder in file.parents[:2]:
        for host in HOSTS:
            if any(file == folder / name for name in host.project_files):
                return host, file, None if containing(real(user), [real(folder)]) else real(folder)
    if repository := repository_of(file.parent, user) or repository_of(real(file), user):
        return UNKNOWN, file, real(repository)
    if real(file) == file:
        return UNKNOWN, file, None
    host, _, project = _placed(real(file), user)
    return host, file, project


def project_of(file: Path, user: Path) -> Path | None:
    return _placed(file, user)[2]


def opened(path: Path, project: Path | None, *, may_be_absent: bool = False) -> HostFile:
    """A client's file. A project's link must not choose what is read or edited. Raises Unusable."""
    if project is None:
        return HostFile(path, may_be_absent=may_be_absent)
    check_within(path, project)
    return HostFile(path, may_be_absent=may_be_absent, limit=MAX_PROJECT_FILE)


def check_within(path: Path, project: Path) -> None:
    """Raises Unusable."""
    target, top = real(path), real(project)
    if not containing(target, [top]) or ".git" in target.relative_to(top).parts:
        raise Unusable(f"{path} leads to {target}, which is not one of the project's files")


def at_home(user: Path, patterns: Iterable[str]) -> Iterator[Path]:
    for pattern in patterns:
        folder, rest = user, pattern
        for prefix, variable in dialects.RELOCATIONS.items():
            if pattern.startswith(prefix) and os.environ.get(variable):
                folder, rest = Path(os.environ[variable]), pattern.removeprefix(prefix)
        if pattern == ".claude.json":
            folder = Path(os.environ.get("CLAUDE_CONFIG_DIR") or user)
        yield from sorted(folder.glob(rest))


def _project_files(project: Path) -> Iterator[tuple[Host, Path, Path | None]]:
    for host in HOSTS:
        files = (project / name for name in host.project_files)
        yield from ((host, file, project) for file in files if file.exists())


def _read(files: Iterable[tuple[Host, Path, Path | None]]) -> Found:
    found, seen = Found({}, []), set()
    for host, path, project in files:
        if os.path.realpath(path) in seen:  # hosts' files are often links to one
            continue
        seen.add(os.path.realpath(path))
        try:
            file = opened(path, project)
        except Unusable as error:
            found.problems.append(str(error))
            continue
        for scope in _scopes(host, file, project):
            if not isinstance(file.table(scope.path[:-1]).get(scope.host.key) or {}, dict):
                cause = f'"{scope.host.key}" is not an object'
                found.problems.append(f"{path}: {cause}; fix: list the servers in it by name")
            elif servers := file.table(scope.path):
                found.scopes[scope] = servers
    return found


def _scopes(host: Host, file: HostFile, project: Path | None) -> Iterator[Scope]:
    if host is UNKNOWN and host.key not in file.data:
        host = next((each for each in HOSTS if each.key in file.data), UNKNOWN)
    is_bare = host.key not in file.data and any(
        isinstance(entry, dict) and entry.keys() & {"command", "url"}
        for entry in file.data.values()
    )
    if is_bare and (host is UNKNOWN or "mcp" in file.path.name):
        yield Scope(host, file.path, (), project)
    elif "servers" in file.table((host.key,)) and host is dialects.OPENCODE:
        yield Scope(dialects.VSCODE, file.path, ("mcp", "servers"), project)  # its settings.json
    else:
        yield Scope(host, file.path, (host.key,), project)
    if host in (CLAUDE_CODE, UNKNOWN) and project is None:
        for folder in file.table(("projects",)):
            yield Scope(CLAUDE_CODE, file.path, ("projects", folder, host.key), Path(folder))
