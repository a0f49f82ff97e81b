"""What a path allows, judged by its name alone. No I/O.

Every path here is absolute, and has no link, "." or ".." in it.
"""

import enum
import re
import stat
from collections.abc import Iterable, Iterator
from typing import NamedTuple

# The mode bit that marks what was made in a private home only to be mounted on.
MOUNT_POINT = stat.S_ISVTX

# Beside a granted file: SQLite's, LMDB's and DuckDB's files, and the draft of an atomic save.
_SIDE_FILE = re.compile(r"-wal|-shm|-journal|-mj\w+|[-.]lock|\.wal|(\.[\w-]+)?\.tmp[\w.-]*")
# What git writes to stage, commit, branch, merge, stash and fetch. It runs none of these.
_COMMIT_FILE = re.compile(
    r"(worktrees/[^/]+/)?("
    r"(refs|logs|reftable|rr-cache|lfs/objects|lfs/tmp)(/.*)?|lfs"
    r"|objects(/(?!info/(http-)?alternates).*)?"
    r"|([A-Z_]*HEAD|[A-Z_]*MSG|MERGE_[A-Z]+|AUTO_MERGE|BISECT_[A-Z_]+|shallow|info/refs(_\w+)?"
    r"|index|index\.stash\.\d+|next-index-\d+|sharedindex[._]\w+|\.merge_file_\w+"
    r"|packed-refs(\.new)?|gc\.(pid|log)|maintenance)(\.lock)?"
    r")"
)


class Reason(enum.Enum):
    """Why an operation was refused."""

    NOT_GRANTED = "not granted"
    READ_ONLY = "read-only"
    PROTECTED = "protected"
    HIDDEN = "hidden"
    KEY = "key"
    SOCKET = "socket"


class Rules(NamedTuple):
    """One sandbox's file policy. It holds only plain values, since it crosses to the broker."""

    read: tuple[str, ...] = ()
    write: tuple[str, ...] = ()
    files: tuple[str, ...] = ()  # the grants that are not of a folder
    named: tuple[str, ...] = ()  # the grants that the user spelled out
    with_keys: tuple[str, ...] = ()  # the grants under which key files may be used
    hidden: tuple[str, ...] = ()  # these seem not to exist
    protected: tuple[str, ...] = ()  # read-only, unless a grant at or below them names them
    protected_names: tuple[str, ...] = ()  # the same, at any depth; in lower case
    key_files: str = "(?!)"  # a pattern for a file's folder name, a slash and its own name
    dependency_folders: tuple[str, ...] = ()  # names; packages bring look-alikes of key files
    outside_sockets: bool = False  # whether it may connect to others' sockets under its grants
    runtime: tuple[str, ...] = ()  # the system's folders and the program's code
    home: str = ""  # the user's home folder, where the private home is mounted
    home_alias: str = ""  # a second place of the private home
    home_mounts: tuple[str, ...] = ()  # the mount points inside the private home
    shared_folders: tuple[str, ...] = ()  # folders in the home that hold many programs' folders
    caches: tuple[str, ...] = ()  # folders in the home that are always the sandbox's own
    is_home_granted: bool = False
    empty_folders: tuple[str, ...] = ()  # they stand for folders that are not granted
    asks: bool = False  # whether a call that lacks a grant is held until the owner resumes it


class Grant(NamedTuple):
    path: str
    is_writable: bool
    is_named: bool


def is_marked(mode: int) -> bool:
    """Whether it is a mount point's. A server's own sticky folder is writable, as /tmp is."""
    return mode & (MOUNT_POINT | stat.S_IWUSR) == MOUNT_POINT


def is_within(path: str, folder: str) -> bool:
    return path.startswith(folder) and path[len(folder) : len(folder) + 1] in ("", "/")


def upwards(path: str) -> Iterator[str]:
    """The path and each folder above it, leaving out the root."""
    while len(path) > 1:
        yield path
        path = path[: path.rindex("/")]


def prefixes(paths: Iterable[str]) -> tuple[str, ...]:
    """For `f"{path}/".startswith`, the quickest test against many folders."""
    return tuple(f"{path}/" for path in paths)


def is_commit_file(relative: str) -> bool:
    """Whether a server that may commit can write this path of a repository's git folder."""
    return bool(_COMMIT_FILE.fullmatch(relative))


class Policy:
    def __init__(self, rules: Rules) -> None:
        self.rules = rules
        self.grants = {path: Grant(path, False, path in rules.named) for path in rules.read}
        self.grants |= {path: Grant(path, True, path in rules.named) for path in rules.write}
        self.may_have_grants = bool(self.grants) or rules.asks
        self._granted = prefixes(self.grants)
        self._above_grants = frozenset(folder for path in self.grants for folder in upwards(path))
        self._hidden = frozenset(path.casefold() for path in rules.hidden)
        self._protected = frozenset(path.casefold() for path in rules.protected)
        self._protected_names = frozenset(rules.protected_names)
        self._dependency_folders = frozenset(rules.dependency_folders)
        self._with_keys = prefixes(rules.with_keys)
        self._key_files = re.compile(rules.key_files, re.IGNORECASE)
        fixed = (*self.grants, *rules.hidden, *rules.protected)
        self._fixed = frozenset(folder.casefold() for path in fixed for folder in upwards(path))

    def grant_of(self, path: str) -> Grant | None:
        """The deepest grant that holds the path. A side file counts as granted like its file."""
        grant = self._deepest(path)
        if path.startswith(self.rules.files) and not (grant and grant.is_writable):
            for file in self.rules.files:
                if path.startswith(file) and _SIDE_FILE.fullmatch(path, len(file)):
                    main = self.grants[file]
                    return grant if grant and not main.is_writable else main._replace(path=path)
        return grant

    def _deepest(self, path: str) -> Grant | None:
        if f"{path}/".startswith(self._granted):
            for folder in upwards(path):
                if folder == self.rules.home:  # a grant above the home folder ends there
                    break
                if folder in self.grants:
                    return self.grants[folder]
        return None

    def is_file_grant(self, grant: Grant) -> bool:
        return grant.path in self.rules.files or grant.path not in self.grants

    def is_hidden(self, path: str, grant: Grant) -> bool:
        if path in self._above_grants:  # the way to a named file of a key store stays open
            return False
        return any(folder.casefold() in self._hidden for folder in _below(grant, path))

    def may_hold_keys(self, path: str, grant: Grant) -> bool:
        """False where the user has chosen to show keys, and among packages, which are public."""
        if (path == grant.path and grant.is_named) or f"{path}/".startswith(self._with_keys):
            return False
        return not self.is_dependency(path.rpartition("/")[0], grant)

    def is_key_file(self, path: str, grant: Grant) -> bool:
        """For a path that is not a folder."""
        last_two = "/".join(path.rsplit("/", 2)[1:])
        return bool(self._key_files.fullmatch(last_two)) and self.may_hold_keys(path, grant)

    def is_dependency(self, path: str, grant: Grant) -> bool:
        return not self._dependency_folders.isdisjoint(path[len(grant.path) :].split("/"))

    def has_protected_name(self, path: str, grant: Grant) -> bool:
        names = path[len(grant.path) :].casefold().split("/")
        return not self._protected_names.isdisjoint(names)

    def is_protected_path(self, path: str, grant: Grant) -> bool:
        return any(folder.casefold() in self._protected for folder in _below(grant, path))

    def is_fixed(self, path: str) -> bool:
        """Whether a rule depends on where this path leads, so that nothing may take its place."""
        return path.casefold() in self._fixed


def _below(grant: Grant, path: str) -> Iterator[str]:
    """The path and the folders above it, up to but without the grant's own."""
    for folder in upwards(path):
        if len(folder) <= len(grant.path):
            return
        yield folder
