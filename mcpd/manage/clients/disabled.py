"""Finds the servers that the user has refused or turned off in a client, outside their entries."""

import contextlib
from collections.abc import Iterable, Iterator
from pathlib import Path

from mcpd.base.symlinks import containing, real
from mcpd.config.editing.config_file import MAX_SIZE, ConfigFile, ConfigFileError
from mcpd.manage.clients.formats import CLAUDE_CODE, CODEX
from mcpd.manage.clients.scopes import MAX_PROJECT_FILE, Scope, at_home


class DisabledServers:
    def __init__(self, scope: Scope, user: Path) -> None:
        self._scope = scope
        self._user = user
        self._by_name: dict[str, Path] = {}
        self._distrusting_file: Path | None = None  # This file disables the whole project.
        if scope.client is CLAUDE_CODE:
            self._read_claude_code()
        elif scope.client is CODEX:
            self._read_codex()
        elif scope.client.name == "gemini":
            self._read_gemini()

    def file_disabling(self, name: str) -> Path | None:
        return self._distrusting_file or self._by_name.get(name.strip().lower())

    def _read_claude_code(self) -> None:
        keys = ["disabledMcpServers", "deniedMcpServers"]
        if self._scope.file.name == ".mcp.json":
            keys.append("disabledMcpjsonServers")
        for file in self._files(".claude.json"):
            for folder in filter(self._holds_project, file.table(("projects",))):
                for key in keys:
                    self._disable(file.table(("projects", folder)).get(key), file)
        for file in self._files(".claude/settings.json", ".claude/settings.local.json"):
            for key in keys:
                self._disable(file.data.get(key), file)

    def _read_codex(self) -> None:
        if not self._scope.is_untrusted:
            return
        for file in self._files(".codex/config.toml"):
            folder = self._nearest(file.table(("projects",)))
            if file.table(("projects", folder)).get("trust_level") == "untrusted":
                self._distrusting_file = file.path

    def _read_gemini(self) -> None:
        for file in self._files(".gemini/settings.json"):
            self._disable(file.table(("mcp",)).get("excluded"), file)
            self._disable(file.data.get("excludeMCPServers"), file)
        for file in self._files(".gemini/mcp-server-enablement.json"):
            off = [name for name in file.data if file.table((name,)).get("enabled") is False]
            self._disable(off, file)
        if not self._scope.is_untrusted:
            return
        for file in self._files(".gemini/trustedFolders.json"):
            if file.data.get(self._nearest(file.data)) == "DO_NOT_TRUST":
                self._distrusting_file = file.path

    def _disable(self, listed: object, file: ConfigFile) -> None:
        if not isinstance(listed, list):
            return
        for each in listed:
            name = each.get("serverName") if isinstance(each, dict) else each
            if isinstance(name, str):
                self._by_name[name.strip().lower()] = file.path

    def _nearest(self, folders: Iterable[str]) -> str:
        return max(filter(self._holds_project, folders), key=len, default="")

    def _holds_project(self, folder: str) -> bool:
        project = self._scope.project
        if project is None or not folder.startswith("/") or "\0" in folder:
            return False
        return bool(containing(real(project), [real(folder)]))

    def _files(self, *names: str) -> Iterator[ConfigFile]:
        """Yield the user's and the project's files. A project's can only disable more servers."""
        limits = [(path, MAX_SIZE) for path in at_home(self._user, names)]
        if self._scope.project:
            limits += ((self._scope.project / name, MAX_PROJECT_FILE) for name in names)
        for path, limit in limits:
            with contextlib.suppress(ConfigFileError):
                yield ConfigFile(path, limit=limit)
