"""The private home, which lies at the real home's path and must never pass for the real one."""

import os

from mcpd_sandbox.broker.notices import Notice
from mcpd_sandbox.broker.rules import Rules, is_marked, is_within, prefixes, upwards
from mcpd_sandbox.broker.view import Found, View


class PrivateHome:
    def __init__(self, rules: Rules, view: View) -> None:
        self._rules = rules
        self._view = view
        self._caches = prefixes(rules.caches)
        # Moving one of these would take a grant's mount to a path where no rule covers it.
        fixed = {folder for path in rules.home_mounts for folder in upwards(path)}
        aliases = {rules.home_alias + path.removeprefix(rules.home) for path in fixed}
        self._fixed = fixed | aliases

    def is_fixed(self, path: str) -> bool:
        return path in self._fixed

    def is_mount_point(self, found: Found) -> bool:
        homes = self._rules.home, self._rules.home_alias
        return is_marked(found.mode) and found.path.startswith(prefixes(filter(None, homes)))

    def would_shadow(self, notice: Notice, path: str) -> bool:
        """Whether an ungranted path belongs to something that the user has, and it has not."""
        entry = self._entry_of(path)
        if entry is None:
            return False
        own = self._view.find(notice, entry)
        if own.handle is not None and not is_marked(own.mode):
            return False
        is_visible = not entry.startswith(f"{self._rules.home}/.")
        return (is_visible and self._rules.is_home_granted) or os.path.lexists(entry)

    def _entry_of(self, path: str) -> str | None:
        """The file or folder of one program or project that holds the path, as ~/.config/NAME."""
        home = self._rules.home
        if not home or not is_within(path, home) or f"{path}/".startswith(self._caches):
            return None
        entry = None
        for folder in upwards(path):
            if folder == home or folder in self._rules.shared_folders:
                break
            entry = folder
        return entry
