"""Decides what an import would do with each entry. It changes nothing.

Entries that start the same server have the same fingerprint, and share one unit.
"""

import contextlib
import hashlib
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from mcpd.base.paths import Paths
from mcpd.config.editing.config_file import ConfigFile, ConfigFileError, Table
from mcpd.config.load import unit_files
from mcpd.config.references import literal
from mcpd.config.urls import is_loopback
from mcpd.loader.snapshot import load_snapshot
from mcpd.manage.clients import entries, remote_entries
from mcpd.manage.clients.disabled import DisabledServers
from mcpd.manage.clients.entries import ToolFilter
from mcpd.manage.clients.expansion import UserContext
from mcpd.manage.clients.mentions import Mentions
from mcpd.manage.clients.record import ImportRecord
from mcpd.manage.clients.scopes import Discovered, Scope
from mcpd.manage.drafting import path_checks, presets, tildes, untrusted
from mcpd.manage.drafting.draft import Draft
from mcpd.manage.drafting.errors import DraftError
from mcpd.manage.drafting.inferring import infer, initial_draft
from mcpd.manage.drafting.launch import Launch, Origin, normalise
from mcpd.manage.drafting.naming import free_name
from mcpd.manage.drafting.remote import Remote, from_remote
from mcpd.manage.interaction import Questions
from mcpd.secrets.store import SecretStore

_EXPANDING_TILDES = ("vscode", "cursor")  # These clients expand a ~ before the server sees it.


class PlannedEntry(NamedTuple):
    """An entry that can be imported."""

    scope: Scope
    name: str
    keys: Table
    tools: ToolFilter
    keeps_name: str | None  # The reason why it cannot be merged with the scope's other entries.


class SkippedEntry(NamedTuple):
    """An entry that stays as it is."""

    scope: Scope
    name: str
    reason: str


@dataclass
class PlannedServer:
    unit: str
    fingerprint: str
    draft: Draft | None  # None if an earlier import wrote the unit.
    undecided: bool  # Nobody has chosen its network grant yet.
    entries: list[PlannedEntry] = field(default_factory=list)
    hosts_named: list[str] = field(default_factory=list)  # A project's file asks for these.
    revised: Draft | None = None  # The unit of an earlier import, with its network grant chosen.

    @property
    def is_untrusted(self) -> bool:
        return self.entries[0].scope.is_untrusted

    @property
    def has_work(self) -> bool:
        """The user's own new server gets its unit even while its network grant is undecided."""
        if not self.undecided:
            return True
        return self.draft is not None and not self.is_untrusted


@dataclass
class ImportPlan:
    servers: dict[str, PlannedServer] = field(default_factory=dict)  # The key is the fingerprint.
    skipped: list[SkippedEntry] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def skip(self, server: PlannedServer, reason: str) -> None:
        """Note that all the server's entries stay."""
        for entry in server.entries:
            self.skipped.append(SkippedEntry(entry.scope, entry.name, reason))

    def withdraw(self, entry: PlannedEntry, reason: str) -> None:
        """Take an entry out of the plan. A server is taken out with its last entry."""
        self.skipped.append(SkippedEntry(entry.scope, entry.name, reason))
        for server in self.servers.values():
            if entry in server.entries:
                server.entries.remove(entry)
        self.servers = {key: server for key, server in self.servers.items() if server.entries}


class Planner:
    def __init__(
        self,
        paths: Paths,
        imports: ImportRecord,
        context: UserContext,
        questions: Questions,
        project: Path | None,
    ) -> None:
        self._paths = paths
        self._imports = imports
        self._context = context
        self._questions = questions
        self._project = project
        self._snapshot = load_snapshot(paths)
        self._plan = ImportPlan()
        self._mentions: dict[Scope, Mentions] = {}
        self._disabled: dict[Scope, DisabledServers] = {}

    def plan(self, found: Discovered, *, keep_names: bool) -> ImportPlan:
        for scope, name, entry in entries.unmanaged(found):
            try:
                self._add_entry(scope, name, entry, keep_names=keep_names)
            except DraftError as error:
                reason = f"{error}{_suggest_preset(entry)}"
                self._plan.skipped.append(SkippedEntry(scope, name, reason))
        self._plan.warnings += self._warnings(found)
        return self._plan

    def _add_entry(self, scope: Scope, name: str, entry: object, *, keep_names: bool) -> None:
        if not isinstance(entry, dict):
            raise DraftError("it is not an object with a command or a URL")
        self._check_enabled(scope, name, entry)
        tools = entries.tool_filter(entry)
        server = self._server_for(scope, name, entry)
        reason = (
            "you asked for that" if keep_names else self._why_name_is_needed(scope, name, entry)
        )
        if reason is None and any(other.scope == scope for other in server.entries):
            reason = "the file lists this server twice"
        server.entries.append(PlannedEntry(scope, name, entry, tools, reason))

    def _check_enabled(self, scope: Scope, name: str, entry: Table) -> None:
        if entries.is_disabled(entry):
            raise DraftError("it is disabled")
        if scope not in self._disabled:
            self._disabled[scope] = DisabledServers(scope, self._context.user)
        file = self._disabled[scope].file_disabling(name)
        if file:
            raise DraftError(f"it is refused or disabled in {file}")

    def _server_for(self, scope: Scope, name: str, entry: Table) -> PlannedServer:
        writers = self._snapshot.system.writers
        origin = Origin(self._context.user, scope.project, writers, is_untrusted=scope.is_untrusted)
        source: Launch | Remote | None = remote_entries.remote_of(entry, scope, self._context)
        written = None
        if source is None:
            written = entries.launch_of(entry, scope, self._context)
            source = normalise(written, origin)
        fingerprint = _fingerprint(source, scope)
        server = self._plan.servers.get(fingerprint) or self._imported_earlier(fingerprint)
        if server is None:
            draft = self._draft(name, source, origin)
            if written and scope.client.name not in _EXPANDING_TILDES:
                tildes.restore(draft, written, origin)
            server = self._new_server(scope, name, source, draft)
        self._plan.servers[fingerprint] = server
        return server

    def _imported_earlier(self, fingerprint: str) -> PlannedServer | None:
        imported = self._imports.units.get(fingerprint)
        if imported is None or imported.unit not in unit_files(self._paths):
            return None
        keys = self._keys_of_unit(imported.unit)
        if keys and identity(keys) != imported.command:  # The unit now runs another server.
            return None
        is_network_unchanged = keys.get("network", {}).get("allow") == imported.network
        undecided = imported.undecided and is_network_unchanged
        return PlannedServer(imported.unit, fingerprint, None, undecided)

    def _keys_of_unit(self, unit: str) -> Table:
        with contextlib.suppress(ConfigFileError):  # The test start reports a broken file.
            return ConfigFile(self._paths.unit_file(unit)).data
        return {}

    def _draft(self, name: str, source: Launch | Remote, origin: Origin) -> Draft:
        if isinstance(source, Remote):
            target = source.target
            if is_loopback(target.host) and target.port in self._snapshot.system.http_ports:
                raise DraftError("it leads to mcpd already")
            return from_remote(source)
        draft = initial_draft(source)
        infer(draft, source, origin, self._questions.about(name), self._context.environment)
        return draft

    def _new_server(
        self, scope: Scope, name: str, source: Launch | Remote, draft: Draft
    ) -> PlannedServer:
        project = scope.workspace(self._context.user)
        if project:
            draft.keys["project"] = literal(str(project))
        elif scope.is_untrusted:
            raise DraftError(f"{scope.project} cannot be a project")
        fingerprint = _fingerprint(source, scope)
        unit = self._unit_name(scope, name, fingerprint)
        hosts = untrusted.hosts_named(draft, source) if scope.is_untrusted else []
        is_unknown = not (draft.preset or draft.is_remote)
        return PlannedServer(unit, fingerprint, draft, is_unknown or bool(hosts), hosts_named=hosts)

    def _unit_name(self, scope: Scope, name: str, fingerprint: str) -> str:
        taken = list(unit_files(self._paths))
        taken += (server.unit for server in self._plan.servers.values())
        imported = self._imports.units.get(fingerprint)
        if imported and imported.unit not in taken:
            return imported.unit
        # Another server must not inherit what a removed unit has left.
        taken += (home.name for home in self._paths.homes.glob("*"))
        if scope.is_untrusted:
            taken += SecretStore(self._paths).all()
            taken += (move.unit for move in self._imports.moves)
            for profile in self._snapshot.settings.profiles.values():
                taken += profile.units or ()
        qualifier = scope.project.name if scope.project else scope.client.name
        return free_name(name, qualifier, taken)

    def _why_name_is_needed(self, scope: Scope, name: str, entry: Table) -> str | None:
        if scope not in self._mentions:
            self._mentions[scope] = Mentions(scope, self._context.user, self._project)
        file = self._mentions[scope].file_naming(name)
        if file:
            return f"{file} may refer to it by name"
        settings = entries.own_settings(entry)
        if settings:
            return f"it has a setting of its own, {settings[0]}"
        return None

    def _warnings(self, found: Discovered) -> Iterator[str]:
        planned = [entry for server in self._plan.servers.values() for entry in server.entries]
        if not planned:
            return
        merged_in = (entry.scope.client for entry in planned if not entry.keeps_name)
        clients = sorted({client.name for client in merged_in if client.hides_switches})
        if clients:
            yield (
                f"a server or tool that you turned off inside {' or '.join(clients)} comes back on"
                " under its new name; --keep-names avoids that"
            )
        for file in dict.fromkeys(entry.scope.file for entry in planned):
            if path_checks.repository_of(file, self._context.user):
                yield f"{file} gets paths of this machine: if it is checked in, do not commit that"
        for scope, table in found.scopes.items():
            for name, entry in table.items():
                if isinstance(entry, dict) and entries.offers_every_unit(entry):
                    yield f'"{name}" in {scope.file} offers every unit, so also the new ones'


def _fingerprint(source: Launch | Remote, scope: Scope) -> str:
    """A project's server never shares its unit, and so its home and secrets, with another's."""
    if scope.project is None:
        return source.fingerprint
    facts = f"{source.fingerprint} {scope.is_untrusted} {os.path.realpath(scope.project)}"
    return hashlib.sha256(os.fsencode(facts)).hexdigest()


def identity(keys: Table) -> list[str]:
    """Return the unit's command or URL, which tells its server from another."""
    return list(map(str, keys.get("command") or [keys.get("url")]))


def _suggest_preset(entry: object) -> str:
    if not isinstance(entry, dict) or entries.is_disabled(entry):
        return ""
    words = str([entry.get(key) for key in ("command", "args", "url")]).split()
    preset = presets.resembling(words)
    return f"; `mcpd add {preset.name}` could replace it" if preset else ""
