"""Grants the paths and hosts that a user's values name. inferring.py lists the rules."""

import os
import re
from pathlib import Path

from mcpd.base.symlinks import containing, real
from mcpd.config.references import WORKSPACE, expand, references
from mcpd.confine import known
from mcpd.confine.runtime import beginning_of
from mcpd.manage.drafting import heuristics, path_checks
from mcpd.manage.drafting.draft import Draft
from mcpd.manage.drafting.errors import DraftError
from mcpd.manage.drafting.launch import Origin
from mcpd.manage.interaction import Questions

_NEEDS_NO_GRANT = (*known.SYSTEM, *known.RESERVED, *known.ETC)
_DATABASE_SUFFIXES = (".db", ".sqlite", ".sqlite3")
_CODE_FILE = re.compile(r"\.(py|[cm]?[jt]s|jar)$")
_NOT_CREATED = re.compile(rf"[*?:,{{]|{_CODE_FILE.pattern}")  # patterns, lists and code


class ValueReader:
    """Puts values that the user wrote into a draft, and grants the paths and hosts they name."""

    def __init__(
        self,
        draft: Draft,
        origin: Origin,
        questions: Questions,
        script: Path | None,
        *,
        may_create: bool = False,
    ) -> None:
        self._may_create = may_create and not draft.preset
        self._draft = draft
        self._origin = origin
        self._questions = questions
        self._script = script
        self._preset_secrets: list[str] = list(draft.keys.get("secrets", ()))
        self._hosts: list[str] = []

    def argument(self, option: str, value: str) -> str:
        """Return the word that stands for `value` in the unit's command."""
        value = self._without_links(value)
        if value.startswith("-"):
            return value
        is_path = self._grant_named(value)
        if is_path or not _is_secret(option, value):
            return value
        return self._draft.refer_to_secret(self._secret_name(option, value), self._expanded(value))

    def variable(self, name: str, value: str) -> None:
        value = self._without_links(value)
        is_path = self._grant_named(value)
        is_declared = name in self._preset_secrets and value
        if is_declared or (not is_path and _is_secret(name, value)):
            self._draft.keys.get("env", {}).pop(name, None)  # A preset's value would override it.
            self._draft.keep_secret(name, self._expanded(value))
        else:
            self._draft.table("env")[name] = value

    def allow(self, host: str) -> None:
        self._hosts.append(host)
        self._draft.extend("network", "allow", host)

    def bind_secrets(self) -> None:
        """If the user points a known server at another host, it must send its key there too."""
        for secret in self._draft.keys.get("secrets", {}).values():
            if "hosts" in secret and self._hosts:
                secret["hosts"] = list(dict.fromkeys([*secret["hosts"], *self._hosts]))

    def _secret_name(self, option: str, value: str) -> str:
        name = heuristics.variable_name(option)
        if not name:
            name = "DATABASE_URL" if "://" in value else "ARGUMENT"
        for declared in self._preset_secrets:
            if declared.endswith(name):
                return declared
        return name

    def _without_links(self, value: str) -> str:
        """The server must know a path by the name under which it is granted."""
        path = self._origin.path(value)
        if path is None or not os.path.isdir(path.parent):
            return value
        if containing(real(path), _NEEDS_NO_GRANT):
            return value
        if path_checks.why_not_grantable(value, self._origin):
            return value
        return path_checks.without_links(value, self._origin)

    def _expanded(self, value: str) -> str:
        return value if value.startswith("~") else expand(value, self._origin.user, None)

    def _grant_named(self, value: str) -> bool:
        """Grant the host or the path that the value names. Return whether it is a path."""
        host = heuristics.host_in(value)
        if host:
            self.allow(host)

        path = self._origin.path(value)
        is_in_workspace = value.startswith(WORKSPACE)
        if not is_in_workspace:
            if path is None or not (os.path.isdir(path.parent) or self._can_create(path)):
                return False
            if containing(real(path), _NEEDS_NO_GRANT):
                return True
        if value in self._draft.paths:
            return True

        problem = path_checks.why_not_grantable(value, self._origin)
        if path and problem:
            if not (os.path.lexists(path) or _is_likely_path(path)):
                return False
            if real(path) != self._script:
                self._draft.notes.append(f"{problem}, so it is not granted")
            return True
        if path and not is_in_workspace:
            if self._grant_database(value, path):
                return True
            if self._can_create(path):
                self._grant_missing(value, path)
                return True
            if not os.path.exists(path):
                if _is_likely_path(path):
                    self._draft.notes.append(f"{path} does not exist, so it is not granted")
                return _is_likely_path(path)
        self._grant_path(value, path)
        return True

    def _grant_path(self, value: str, path: Path | None) -> None:
        if self._draft.preset:
            self._draft.grant(self._draft.preset.hints.paths, value)
            return
        is_code = path == self._script or _CODE_FILE.search(value)
        if is_code or (path and path_checks.is_protected(real(path), self._origin)):
            self._draft.grant("read", value)
            return
        may_write = self._questions.confirm(f"may it write to {value}?")
        self._draft.grant("write" if may_write else "read", value)

    def _can_create(self, path: Path) -> bool:
        """Outside the home folder, a new path may be gone after a reboot."""
        if not self._may_create or os.path.lexists(path) or _NOT_CREATED.search(str(path)):
            return False
        is_at_home = containing(real(path), [real(self._origin.user)])
        return bool(is_at_home) and not path_checks.is_protected(real(path), self._origin)

    def _grant_missing(self, value: str, path: Path) -> None:
        """A name with a suffix is taken for a file's, and any other for a folder's."""
        if not path.suffix or value.endswith("/"):
            self._create(self._draft.new_folders, path)
            self._grant_path(value, path)
        elif not self._is_shared(path.parent):  # An empty file may not be valid for the server.
            self._create(self._draft.new_folders, path.parent)
            self._grant_folder_of(value, f"create {path.name}")
        elif self._questions.confirm(f"may it write to {value}, which starts as an empty file?"):
            self._create(self._draft.new_files, path)
            self._draft.grant("write", value)
        else:
            self._draft.notes.append(f"{path} does not exist, so it stays in the private home")

    def _create(self, planned: list[Path], path: Path) -> None:
        if not os.path.lexists(path):
            planned.append(real(path))
            self._draft.notes.append(f"{path} does not exist yet, so mcpd creates it")

    def _is_shared(self, folder: Path) -> bool:
        """Return whether the folder holds too much to be granted for the sake of one file."""
        user = self._origin.user
        shared = [user / name for name in (*known.SHARED_AT_HOME, ".cache")]
        return folder in (user, *user.parents, *shared)

    def _grant_folder_of(self, value: str, purpose: str) -> bool:
        folder = os.path.dirname(value)
        if folder in self._draft.listed("files", "write"):
            return True
        may_write = self._questions.confirm(f"may it write to {folder}, to {purpose}?")
        if may_write:
            self._draft.grant("write", folder)
        return may_write

    def _grant_database(self, value: str, path: Path) -> bool:
        """Offer the folder of an SQLite file, and return whether nothing more needs a grant.

        SQLite creates its journal beside the file, so a grant of the file alone lets it only read.
        """
        if self._draft.preset or path.suffix not in _DATABASE_SUFFIXES or path.is_dir():
            return False
        if path_checks.is_protected(real(path), self._origin):
            return False
        if self._is_shared(path.parent):
            return self._grant_database_alone(value, path)
        if not path.exists():
            return False
        if self._grant_folder_of(value, f"change {path.name}"):
            return True
        self._draft.notes.append(f"SQLite can change {value} only with a grant of its folder")
        return False

    def _grant_database_alone(self, value: str, path: Path) -> bool:
        """Beside a file in the home folder, the server keeps the journal in its private home."""
        if self._can_create(path):
            self._create(self._draft.new_files, path)  # An empty file is a valid database.
        elif not path.is_file():
            return False
        elif _has_write_ahead_log(path):
            # Two programs that each had a log of their own would corrupt the database.
            cause = f"{path} has a write-ahead log, which needs a grant of its whole folder"
            raise DraftError(cause, "move the database to a folder of its own")
        self._grant_path(value, path)
        return True


def _has_write_ahead_log(database: Path) -> bool:
    """Bytes 18 and 19 of SQLite's header are 2 in that mode."""
    return os.access(database, os.R_OK) and beginning_of(database)[18:20] == b"\2\2"


def _is_secret(label: str, value: str) -> bool:
    return not references(value) and heuristics.is_secret(label, value)


def _is_likely_path(missing: Path) -> bool:
    """A value such as /api is more often the path of a URL than a missing file."""
    return missing.parent != Path("/")
