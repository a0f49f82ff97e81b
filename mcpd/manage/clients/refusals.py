"""What the user has refused or turned off in a client, outside the entry itself."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mcpd.base.symlinks import containing, real
from mcpd.manage.clients.dialects import CLAUDE_CODE, CODEX
from mcpd.manage.clients.file import MAX_SIZE, HostFile, Unusable
from mcpd.manage.clients.scopes import MAX_PROJECT_FILE, Scope, at_home


class Refusals:
    def __init__(self, scope: Scope, user: Path) -> None:
        self._scope = scope
        self._user = user
        self._names: dict[str, Path] = {}
        self._of_all: Path | None = None
        if scope.host is CLAUDE_CODE:
            self._read_claude_code()
        elif scope.host is CODEX:
            self._read_codex()
        elif scope.host.name == "gemini":
            self._read_gemini()

    def of(self, name: str) -> Path | None:
        """The file that refuses the server."""
        return self._of_all or self._names.get(name.strip().lower())

    def _read_claude_code(self) -> None:
        keys = ["disabledMcpServers", "deniedMcpServers"]
        if self._scope.file.name == ".mcp.json":
            keys.append("disabledMcpjsonServers")
        tables = [
            (file, file.table(("projects", folder)))
            for file in self._files(".claude.json")
            for folder in file.table(("projects",))
            if self._is_in(folder)
        ]
        settings = ".claude/settings.json", ".claude/settings.local.json"
        tables += ((file, file.data) for file in self._files(*settings))
        for file, table in tables:
            for key in keys:
                self._refuse(table.get(key), file)

    def _read_codex(self) -> None:
        for file in self._files(".codex/config.toml") if self._scope.is_foreign else ():
            nearest = max(filter(self._is_in, file.table(("projects",))), key=len, default="")
            if file.table(("projects", nearest)).get("trust_level") == "untrusted":
                self._of_all = file.path

    def _read_gemini(self) -> None:
        for file in self._files(".gemini/settings.json"):
            self._refuse(file.table(("mcp",)).get("excluded"), file)
            self._refuse(file.data.get("excludeMCPServers"), file)
        for file in self._files(".gemini/mcp-server-enablement.json"):
            off = [name for name in file.data if file.table((name,)).get("enabled") is False]
            self._refuse(off, file)
        for file in self._files(".gemini/trustedFolders.json") if self._scope.is_foreign else ():
            nearest = max(filter(self._is_in, file.data), key=len, default="")
            if file.data.get(nearest) == "DO_NOT_TRUST":
                self._of_all = file.path

    def _refuse(self, listed: Any, file: HostFile) -> None:
        for each in listed if isinstance(listed, list) else ():
            name = each.get("serverName") if isinstance(each, dict) else each
            if isinstance(name, str):
                self._names[name.strip().lower()] = file.path

    def _is_in(self, folder: str) -> bool:
        project = self._scope.project
        if project is None or not folder.startswith("/") or "\0" in folder:
            return False
        return bool(containing(real(project), [real(folder)]))

    def _files(self, *names: str) -> Iterator[HostFile]:
        """The user's and the project's. A project's can only refuse more, so it may have a say."""
        paths: list[tuple[Path, Path | None]] = [(f, None) for f in at_home(self._user, names)]
        if project := self._scope.project:
            paths += ((project / name, project) for name in names)
        for path, project in paths:
            with contextlib.suppress(Unusable):
                yield HostFile(path, limit=MAX_PROJECT_FILE if project else MAX_SIZE)
