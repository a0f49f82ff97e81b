"""Decides what an import would do with each entry. It changes nothing."""

import contextlib
import hashlib
import itertools
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from mcpd.base.paths import Paths
from mcpd.config.load import unit_files
from mcpd.config.references import literal
from mcpd.config.urls import is_loopback
from mcpd.loader.snapshot import load_snapshot
from mcpd.manage.clients import entries, remotes
from mcpd.manage.clients.entries import Filter, Surroundings
from mcpd.manage.clients.file import HostFile, Table, Unusable
from mcpd.manage.clients.mentions import Mentions
from mcpd.manage.clients.record import Record
from mcpd.manage.clients.refusals import Refusals
from mcpd.manage.clients.scopes import Found, Scope
from mcpd.manage.drafting import foreign, presets, reach
from mcpd.manage.drafting.draft import Draft, Questions
from mcpd.manage.drafting.inferring import blank_for, infer
from mcpd.manage.drafting.launch import Launch, Origin, Unsuitable, plain
from mcpd.manage.drafting.remote import Remote, from_remote
from mcpd.router.names import fold
from mcpd.secrets.store import SecretStore


class Use(NamedTuple):
    """An entry that can move."""

    scope: Scope
    name: str
    entry: Table
    tools: Filter
    keeps_name: str | None  # why it must have an entry of its own


class Left(NamedTuple):
    """An entry that stays as it is."""

    scope: Scope
    name: str
    reason: str


@dataclass
class Server:
    unit: str
    fingerprint: str
    draft: Draft | None  # None if an earlier import wrote the unit
    undecided: bool  # about its network grant
    uses: list[Use] = field(default_factory=list)
    hosts_named: list[str] = field(default_factory=list)  # by a project's file; not yet granted
    revised: Draft | None = None  # the unit of an earlier import, with its network grant chosen

    @property
    def is_foreign(self) -> bool:
        return self.uses[0].scope.is_foreign


@dataclass
class Plan:
    servers: dict[str, Server] = field(default_factory=dict)  # by fingerprint
    left: list[Left] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


class Planner:
    def __init__(
        self,
        paths: Paths,
        record: Record,
        around: Surroundings,
        questions: Questions,
        project: Path | None,
    ) -> None:
        self._places = paths
        self._record = record
        self._around = around
        self._questions = questions
        self._project = project
        self._plan = Plan()
        self._mentions: dict[Scope, Mentions] = {}
        self._refusals: dict[Scope, Refusals] = {}
        loaded = load_snapshot(paths)
        self._site = loaded.system
        self._profiles = loaded.settings.profiles

    def plan(self, found: Found, *, keep_names: bool) -> Plan:
        for scope, name, entry in entries.outside(found):
            try:
                if not isinstance(entry, dict):
                    raise Unsuitable("it is not an object with a command or a URL")
                if entries.is_off(entry):
                    raise Unsuitable("it is disabled")
                self._check_not_refused(scope, name)
                tools = entries.tool_filter(entry)
                server = self._server(scope, name, entry)
            except Unsuitable as why:
                self._plan.left.append(Left(scope, name, f"{why}{_alternative(entry)}"))
                continue
            reason = "you asked for that" if keep_names else self._needs_name(scope, name, entry)
            if reason is None and any(use.scope == scope for use in server.uses):
                reason = "the file lists this server twice"
            server.uses.append(Use(scope, name, entry, tools, reason))
        self._plan.warnings += self._warnings(found)
        return self._plan

    def _check_not_refused(self, scope: Scope, name: str) -> None:
        if scope not in self._refusals:
            self._refusals[scope] = Refusals(scope, self._around.user)
        if file := self._refusals[scope].of(name):
            raise Unsuitable(f"it is refused or disabled in {file}")

    def _server(self, scope: Scope, name: str, entry: Table) -> Server:
        user, writable = self._around.user, tuple(self._site.writers.granted)
        origin = Origin(user, scope.project, is_foreign=scope.is_foreign, writable=writable)
        way = remotes.remote_of(entry, scope, self._around) or plain(
            entries.launch_of(entry, scope, self._around), origin
        )
        fingerprint = _fingerprint(way, scope)
        if fingerprint not in self._plan.servers:
            self._plan.servers[fingerprint] = self._earlier(fingerprint) or self._new(
                scope, name, way, self._draft(name, way, origin)
            )
        return self._plan.servers[fingerprint]

    def _earlier(self, fingerprint: str) -> Server | None:
        made = self._record.made.get(fingerprint)
        if made is None or made.unit not in unit_files(self._places):
            return None
        written = self._written(made.unit)
        if written and identity(written) != made.command:
            return None
        network = written.get("network", {}).get("allow")
        return Server(made.unit, fingerprint, None, made.undecided and network == made.network)

    def _draft(self, name: str, way: Launch | Remote, origin: Origin) -> Draft:
        if isinstance(way, Remote):
            target = way.target
            if is_loopback(target.host) and target.port in self._site.http_ports:
                raise Unsuitable("it leads to mcpd already")
            return from_remote(way)
        draft = blank_for(way)
        infer(draft, way, origin, self._questions.about(name), self._around.environment)
        return draft

    def _new(self, scope: Scope, name: str, way: Launch | Remote, draft: Draft) -> Server:
        fingerprint = _fingerprint(way, scope)
        if project := scope.workspace(self._around.user):
            draft.keys["project"] = literal(str(project))
        elif scope.is_foreign:
            raise Unsuitable(f"{scope.project} cannot be a project")
        unit = self._name_for(scope, name, fingerprint)
        server = Server(unit, fingerprint, draft, undecided=not (draft.ready or draft.is_remote))
        if scope.is_foreign:
            server.hosts_named = foreign.hosts_named(draft, way)
            server.undecided = server.undecided or bool(server.hosts_named)
        return server

    def _name_for(self, scope: Scope, name: str, fingerprint: str) -> str:
        taken = [*unit_files(self._places), *(each.unit for each in self._plan.servers.values())]
        made = self._record.made.get(fingerprint)
        if made and made.unit not in taken:
            return made.unit
        # What a removed unit left is no other server's to inherit.
        taken += (home.name for home in self._places.state.glob("homes/*"))
        if scope.is_foreign:
            taken += SecretStore(self._places).all()
            taken += (move.unit for move in self._record.moves)
            taken += (unit for each in self._profiles.values() for unit in each.units or ())
        return free_name(name, scope.project.name if scope.project else scope.host.name, taken)

    def _written(self, unit: str) -> Table:
        with contextlib.suppress(Unusable):  # trying the unit will report that
            return HostFile(self._places.units / f"{unit}.toml").data
        return {}

    def _needs_name(self, scope: Scope, name: str, entry: Table) -> str | None:
        if scope not in self._mentions:
            self._mentions[scope] = Mentions(scope, self._around.user, self._project)
        if file := self._mentions[scope].of(name):
            return f"{file} may refer to it by name"
        if keys := entries.own_settings(entry):
            return f"it has a setting of its own, {keys[0]}"
        return None

    def _warnings(self, found: Found) -> Iterator[str]:
        uses = [use for each in self._plan.servers.values() for use in each.uses]
        merged = (use.scope.host for use in uses if not use.keeps_name)
        if hosts := sorted({host.name for host in merged if host.hides_switches}):
            yield (
                f"a server or tool that you turned off inside {' or '.join(hosts)} comes back on"
                " under its new name; --keep-names avoids that"
            )
        moving = [use.scope.file for use in uses]
        for file in dict.fromkeys(moving):
            if reach.repository_of(file, self._around.user):
                yield f"{file} gets paths of this machine: if it is checked in, do not commit that"
        for scope, table in found.scopes.items() if moving else ():
            for name, entry in table.items():
                if isinstance(entry, dict) and entries.offers_every_unit(entry):
                    yield f'"{name}" in {scope.file} offers every unit, so also the new ones'


def _fingerprint(way: Launch | Remote, scope: Scope) -> str:
    """A project's server shares its unit, and so its home and secrets, with nobody else's."""
    if scope.project is None:
        return way.fingerprint
    facts = f"{way.fingerprint} {scope.is_foreign} {os.path.realpath(scope.project)}"
    return hashlib.sha256(os.fsencode(facts)).hexdigest()


def identity(keys: Table) -> list[str]:
    """What tells a unit's server from another."""
    return list(map(str, keys.get("command") or [keys.get("url")]))


def free_name(wanted: str, qualifier: str, taken: Iterable[str]) -> str:
    """A name for a unit or a profile, like `wanted`, that no host could take for another."""

    def fitted(text: str, room: int) -> str:
        plain = re.sub(r"[^A-Za-z0-9_]+|[-_]{2,}", "-", text)
        return re.sub(r"[-_]{2,}", "-", plain)[:room].strip("-_") or "server"

    folded = set(map(fold, taken))
    numbered = (f"{fitted(wanted, 27)}-{number}" for number in itertools.count(2))
    qualified = [fitted(f"{wanted[:17]}-{qualifier}", 32)] if qualifier else []
    names = itertools.chain([fitted(wanted, 32)], qualified, numbered)
    return next(name for name in names if fold(name) not in folded)


def _alternative(entry: object) -> str:
    if isinstance(entry, dict) and not entries.is_off(entry):
        words = str([entry.get(key) for key in ("command", "args", "url")]).split()
        if alike := presets.resembling(words):
            return f"; `mcpd add {alike.name}` could replace it"
    return ""
