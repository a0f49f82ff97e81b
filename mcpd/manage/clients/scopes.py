"""Finds the tables in which clients list their servers."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from mcpd.base.symlinks import containing, real
from mcpd.config.editing.config_file import ConfigFile, ConfigFileError, Table
from mcpd.confine import workspace
from mcpd.manage.clients import formats
from mcpd.manage.clients.formats import CLAUDE_CODE, CLIENTS, UNKNOWN, ClientFormat
from mcpd.manage.drafting.path_checks import repository_of

MAX_PROJECT_FILE = 256 << 10


class Scope(NamedTuple):
    """One table of entries."""

    client: ClientFormat
    file: Path
    path: tuple[str, ...]  # These keys lead to the table.
    project: Path | None  # None if the entries serve every project.

    @property
    def is_untrusted(self) -> bool:
        """Whether the table is in a project's file, which anyone may have written.

        Claude Code also keeps a table for each project in the user's own file.
        """
        return self.project is not None and self.path[:1] != ("projects",)

    def workspace(self, user: Path) -> Path | None:
        """Return the project, unless it is gone or is the home folder, which clients list too."""
        if self.project is None:
            return None
        try:
            return workspace.named(str(self.project), user.resolve())
        except ValueError:
            return None

    @property
    def entry_name(self) -> str:
        """The name of mcpd's merged entry. With one name, a nearer scope would hide the others."""
        if self.project is None:
            return "mcpd"
        return "mcpd-project" if self.is_untrusted else "mcpd-local"


class Discovered(NamedTuple):
    scopes: dict[Scope, Table]
    problems: list[str]


class _ClientFile(NamedTuple):
    client: ClientFormat
    path: Path
    project: Path | None  # None if the file is the user's own.


def discover(user: Path, project: Path | None) -> Discovered:
    """Read the user's and the project's files of every known client."""
    files: list[_ClientFile] = []
    for client in CLIENTS:
        files += (_ClientFile(client, path, None) for path in at_home(user, client.user_files))
    if project:
        for client in CLIENTS:
            paths = (project / name for name in client.project_files)
            files += (_ClientFile(client, path, project) for path in paths if path.exists())
    return _read(files)


def named(files: Iterable[Path], user: Path) -> Discovered:
    """Read the given files. A file's place says which client it is for, or else its content."""
    return _read(_identify(Path(os.path.abspath(file)), user) for file in files)


def project_of(file: Path, user: Path) -> Path | None:
    return _identify(file, user).project


def _identify(file: Path, user: Path) -> _ClientFile:
    for client in CLIENTS:
        if any(file in (own, real(own)) for own in at_home(user, client.user_files)):
            return _ClientFile(client, file, None)
    for folder in file.parents[:2]:
        for client in CLIENTS:
            if any(file == folder / name for name in client.project_files):
                is_home_or_above = containing(real(user), [real(folder)])
                return _ClientFile(client, file, None if is_home_or_above else real(folder))
    repository = repository_of(file.parent, user) or repository_of(real(file), user)
    if repository:
        return _ClientFile(UNKNOWN, file, real(repository))
    if real(file) == file:
        return _ClientFile(UNKNOWN, file, None)
    return _identify(real(file), user)._replace(path=file)


def open_file(path: Path, project: Path | None, *, may_be_absent: bool = False) -> ConfigFile:
    """A project's link must not choose which file is read or edited. Raises ConfigFileError."""
    if project is None:
        return ConfigFile(path, may_be_absent=may_be_absent)
    check_within(path, project)
    return ConfigFile(path, may_be_absent=may_be_absent, limit=MAX_PROJECT_FILE)


def check_within(path: Path, project: Path) -> None:
    """Raises ConfigFileError if the path leads out of the project, or into its .git folder."""
    target, top = real(path), real(project)
    if not containing(target, [top]) or ".git" in target.relative_to(top).parts:
        raise ConfigFileError(f"{path} leads to {target}, which is not one of the project's files")


def at_home(user: Path, patterns: Iterable[str]) -> Iterator[Path]:
    """Find the files that match under the home folder, or where a variable has moved them."""
    for pattern in patterns:
        folder, rest = user, pattern
        for prefix, variable in formats.RELOCATIONS.items():
            if pattern.startswith(prefix) and os.environ.get(variable):
                folder = Path(os.environ[variable])
                rest = pattern.removeprefix(prefix)
        if pattern == ".claude.json":
            folder = Path(os.environ.get("CLAUDE_CONFIG_DIR") or user)
        yield from sorted(folder.glob(rest))


def _read(files: Iterable[_ClientFile]) -> Discovered:
    found = Discovered({}, [])
    seen = set()
    for client, path, project in files:
        if real(path) in seen:  # Users often link the files of several clients to one.
            continue
        seen.add(real(path))
        try:
            file = open_file(path, project)
        except ConfigFileError as error:
            found.problems.append(str(error))
            continue
        for scope in _scopes(client, file, project):
            value = file.table(scope.path[:-1]).get(scope.client.key)
            if value and not isinstance(value, dict):
                cause = f'{path}: "{scope.client.key}" is not an object'
                found.problems.append(str(ConfigFileError(cause, "list the servers in it by name")))
            elif file.table(scope.path):
                found.scopes[scope] = file.table(scope.path)
    return found


def _scopes(client: ClientFormat, file: ConfigFile, project: Path | None) -> Iterator[Scope]:
    if client is UNKNOWN and client.key not in file.data:
        client = next((each for each in CLIENTS if each.key in file.data), UNKNOWN)
    has_entries_at_top = client.key not in file.data and any(map(_is_entry, file.data.values()))
    if has_entries_at_top and (client is UNKNOWN or "mcp" in file.path.name):
        yield Scope(client, file.path, (), project)
    elif client is formats.OPENCODE and "servers" in file.table((client.key,)):
        # VS Code's settings.json has the same top key as opencode's file.
        yield Scope(formats.VSCODE, file.path, ("mcp", "servers"), project)
    else:
        yield Scope(client, file.path, (client.key,), project)
    if client in (CLAUDE_CODE, UNKNOWN) and project is None:
        for folder in file.table(("projects",)):
            yield Scope(CLAUDE_CODE, file.path, ("projects", folder, client.key), Path(folder))


def _is_entry(value: object) -> bool:
    return isinstance(value, dict) and ("command" in value or "url" in value)
