"""What each session has read, for the trifecta. It is stored, so a new daemon knows it too.

1. A history has a key, which stays the same when its client connects to a new daemon.
2. Its members are the processes, or the token, that use it. It ends when they have all ended.
3. It is written before the call that adds to it is sent. That happens once for each unit.
4. Empty histories are not stored. So a client that comes back, and has no stored history, has read
   nothing. If the file was missing or damaged, that client may have read anything.
"""

import contextlib
from collections.abc import Callable
from pathlib import Path
from typing import Literal

import msgspec
import structlog
import trio

from mcpd.base.json_store import JsonStore, StoreError
from mcpd.base.processes import has_ended
from mcpd.policy.trifecta import Role

_MAX_HISTORIES = 4096
_SPARE_ENTRIES = 64

log = structlog.get_logger()


class _StoredHistory(msgspec.Struct):
    members: set[str]
    roles: set[Role]
    allowed: set[str]
    is_unknown: bool


class _HistoryFile(msgspec.Struct):
    format: Literal[1]
    histories: dict[str, _StoredHistory]


class History:
    """Others read its fields, and only its methods and its store change them."""

    def __init__(
        self, save: Callable[[], None] = lambda: None, *, is_unknown: bool = False
    ) -> None:
        self.members: set[str] = set()
        self.roles: set[Role] = set()  # It has each unit that was used, as it was at the time.
        self.allowed: set[str] = set()  # The user has let these units pass the default guard.
        self.is_unknown = is_unknown  # If so, the session may have used any unit.
        self.guard_turn = trio.Lock()  # Calls that come together share one question.
        self._save = save

    def add(self, role: Role) -> None:
        if role not in self.roles:
            self.roles.add(role)
            if role.parts.private or role.parts.untrusted:
                self._save()

    def allow(self, unit: str) -> None:
        self.allowed.add(unit)
        self._save()


class HistoryStore:
    def __init__(self, file: Path) -> None:
        self._store = JsonStore(file, _HistoryFile, lambda: _HistoryFile(1, {}), "delete it")
        self._by_key: dict[str, History] = {}
        self._prune_at = 0
        self._is_complete = file.exists()
        try:
            stored = self._store.read().histories
        except StoreError as error:
            log.warning("the sessions' histories are lost", cause=error.cause)
            self._is_complete = False
            stored = {}
        for key, each in stored.items():
            history = History(self._save, is_unknown=each.is_unknown)
            history.members, history.roles, history.allowed = each.members, each.roles, each.allowed
            self._by_key[key] = history
        self._prune()
        if not self._is_complete:
            self._save()

    def join(self, key: str, member: str, *, is_resumed: bool = False) -> History:
        """Return the history with this key, or a new one. A resumed client knew an old daemon."""
        history = self._by_key.get(key)
        if history:
            history.members = {each for each in history.members if not has_ended(each)}
        if history is None or not history.members:
            history = History(self._save, is_unknown=is_resumed and not self._is_complete)
            self._by_key[key] = history
        if member not in history.members:
            history.members.add(member)
            if history.roles or history.is_unknown:
                self._save()
        if len(self._by_key) > self._prune_at:
            self._prune()
        return history

    def begin(self, key: str, member: str) -> History:
        """Return a new history, which takes the key from any earlier one."""
        self._by_key.pop(key, None)
        return self.join(key, member)

    def _prune(self) -> None:
        live = [
            (key, history)
            for key, history in self._by_key.items()
            if not all(map(has_ended, history.members))
        ]
        self._by_key = dict(live[-_MAX_HISTORIES:])
        self._prune_at = 2 * len(self._by_key) + _SPARE_ENTRIES

    def _save(self) -> None:
        histories = {
            key: _StoredHistory(each.members, each.roles, each.allowed, each.is_unknown)
            for key, each in self._by_key.items()
            if each.roles or each.is_unknown
        }
        try:
            self._store.write(_HistoryFile(1, histories))
        except StoreError as error:
            log.warning("the sessions' histories cannot be stored", cause=error.cause)
            with contextlib.suppress(OSError):  # The next daemon must not trust an old file.
                self._store.file.unlink()
