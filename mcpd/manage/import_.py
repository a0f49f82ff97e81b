"""`mcpd import`: moves the servers in the clients' files into mcpd.

One run takes these steps in order, and holds the lock of the import record throughout.

1. Plan. Read the files, and draft a unit for each server. This changes nothing.
2. Ask which hosts each unknown server may reach, show the plan, and ask for consent. Anyone may
   have written a project's file, so each of its entries needs consent of its own.
3. Write each unit, and test that it starts. Offer what it lacked, and then start it again. A server
   that fails keeps its entries.
4. Replace the entries of the servers that started, one file at a time.

So a client is never pointed at a unit that has not been seen to work.
"""

import contextlib
import functools
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import tomlkit

from mcpd.base.address import NoDaemonError
from mcpd.base.errors import McpdError
from mcpd.base.paths import Paths
from mcpd.base.text import one_line
from mcpd.config.editing.config_file import ConfigFile, ConfigFileError
from mcpd.confine.workspace import guessed
from mcpd.manage import import_report
from mcpd.manage.clients import entries, record, replacing, scopes
from mcpd.manage.clients.expansion import UserContext
from mcpd.manage.clients.planning import ImportPlan, PlannedEntry, PlannedServer, Planner, identity
from mcpd.manage.clients.record import ImportedUnit, ImportRecord
from mcpd.manage.drafting import binding, untrusted
from mcpd.manage.drafting.draft import NETWORK_QUESTION, Draft, chosen_hosts
from mcpd.manage.interaction import Questions, Reporter
from mcpd.manage.new_unit import NeedsSignIn, create_unit, try_start
from mcpd.router.names import MAX_LENGTH
from mcpd.secrets.store import SecretStore

# The entries to replace in each file, each with the name of its unit.
_Replacements = dict[Path, list[tuple[str, PlannedEntry]]]


class ImportOptions(NamedTuple):
    files: Sequence[Path]  # If it is empty, the files of all known clients are read.
    networks: Mapping[str, str]  # The answer to the network question, by unit.
    trusted_entries: Sequence[str]  # The entries of a project's files that the user has named.
    keep_names: bool
    yes: bool
    dry_run: bool


class Importer:
    """One run of the command. `consent` asks a question that has no default, and may raise."""

    def __init__(
        self,
        paths: Paths,
        options: ImportOptions,
        questions: Questions,
        consent: Callable[[str], bool],
        reporter: Reporter,
    ) -> None:
        self._paths = paths
        self._options = options
        self._questions = questions
        self._consent = consent
        self._reporter = reporter
        self._project = guessed(os.getcwd(), paths.user.resolve())

    def run(self) -> None:
        """Raises McpdError, at the end, if some file could not be read or written."""
        if self._options.files:
            found = scopes.named(self._options.files, self._paths.user)
        else:
            found = scopes.discover(self._paths.user, self._project)
        problems = list(found.problems)
        try:
            with self._open_record() as imports:
                problems += self._import(found, imports)
        except McpdError as error:
            if not problems:
                raise
            problems.append(str(error))
        if problems:
            raise McpdError("\n".join(map(one_line, problems)))

    def _open_record(self) -> contextlib.AbstractContextManager[ImportRecord]:
        if self._options.dry_run:
            return contextlib.nullcontext(record.read(self._paths))
        return record.locked(self._paths)

    def _import(self, found: scopes.Discovered, imports: ImportRecord) -> list[str]:
        """Return a message for each file that could not be edited."""
        options = self._options
        ask_once = functools.cache(self._ask_for_value)
        context = UserContext(self._paths.user, os.environ, ask_once)
        planner = Planner(self._paths, imports, context, self._questions, self._project)
        plan = planner.plan(found, keep_names=options.keep_names)

        needing_consent = self._entries_needing_consent(plan, found)
        if options.yes and not options.dry_run:
            for entry in needing_consent:
                plan.withdraw(entry, import_report.how_to_consent(entry))
        self._choose_networks(plan)
        import_report.show_plan(self._paths, plan, needing_consent, self._reporter)

        if not any(server.has_work for server in plan.servers.values()):
            self._reporter.say("Nothing to import.")
            return []
        if options.dry_run:
            return []
        if not (options.yes or self._ask_for_consent(plan, needing_consent)):
            return []
        return self._carry_out(plan, imports)

    def _ask_for_value(self, name: str) -> str | None:
        return self._questions.secret(f"The value of {name}") or None

    def _entries_needing_consent(
        self, plan: ImportPlan, found: scopes.Discovered
    ) -> list[PlannedEntry]:
        """Return the entries of the project's files that the command line does not name."""
        options = self._options
        if options.files:
            return []
        listed = list(entries.unmanaged(found))
        for name in sorted(set(options.trusted_entries) - {name for _, name, _ in listed}):
            self._reporter.warn(f'No entry is called "{name}", so its --entry has no effect.')

        # --network also names an entry. But a project could use the name of one of the user's own
        # servers, for which the option was meant.
        own_names = {name for scope, name, _ in listed if not scope.is_untrusted}
        needing = []
        for server in plan.servers.values():
            if server.unit in options.networks and server.unit not in own_names:
                continue
            for entry in server.entries:
                if entry.scope.is_untrusted and entry.name not in options.trusted_entries:
                    needing.append(entry)
        return needing

    def _ask_for_consent(self, plan: ImportPlan, needing_consent: list[PlannedEntry]) -> bool:
        pending: list[PlannedEntry] = []
        for server in plan.servers.values():
            if server.has_work:
                pending += server.entries
        for entry in pending:
            if entry in needing_consent:
                file = one_line(str(entry.scope.file))
                question = f'Import "{one_line(entry.name)}" from the project\'s {file}?'
                if not self._consent(question):
                    plan.withdraw(entry, "you said no")
        if all(entry in needing_consent for entry in pending):
            return True
        return self._consent("Write these units, try them, and replace their entries?")

    def _choose_networks(self, plan: ImportPlan) -> None:
        given = self._options.networks
        undecided = {server.unit: server for server in plan.servers.values() if server.undecided}
        for unit in sorted(given.keys() - undecided.keys()):
            self._reporter.warn(
                f'No unknown server is called "{unit}", so its --network has no effect.'
            )
        for unit, server in undecided.items():
            if unit not in given and self._questions.can_ask:
                import_report.introduce_unknown(server, self._reporter)
            answer = given.get(unit) or self._questions.about(unit).text(NETWORK_QUESTION)
            if answer:
                self._grant_network(server, answer)
            elif server.is_untrusted and server.draft:
                untrusted.limit_network(server.draft, [])

    def _grant_network(self, server: PlannedServer, answer: str) -> None:
        draft = server.draft
        if draft is None:
            draft = self._read_as_draft(server.unit)
            server.revised = draft
        if server.is_untrusted:
            server.undecided = not untrusted.limit_network(draft, chosen_hosts(answer, []))
        else:
            # The user's own entry names these hosts, so the question is only about others.
            named = draft.listed("network", "allow")
            draft.table("network")["allow"] = chosen_hosts(answer, named) or named
            server.undecided = False
        binding.bind_tokens(draft)

    def _read_as_draft(self, unit: str) -> Draft:
        keys = tomlkit.parse(ConfigFile(self._paths.unit_file(unit)).text)
        store = SecretStore(self._paths)
        stored = store.all().get(unit, {}).keys() & keys.get("secrets", {}).keys()
        return Draft(keys, secrets={name: store.get(unit, name) for name in sorted(stored)})

    def _carry_out(self, plan: ImportPlan, imports: ImportRecord) -> list[str]:
        already_shown = len(plan.skipped)
        replacements: _Replacements = {}
        for server in plan.servers.values():
            for entry in self._start(server, plan, imports):
                replacements.setdefault(entry.scope.file, []).append((server.unit, entry))

        problems = []
        for file, pairs in replacements.items():
            try:
                replacing.replace_entries(self._paths, imports, file, pairs)
            except ConfigFileError as error:
                problems.append(str(error))
                continue
            units = ", ".join(unit for unit, _ in pairs)
            self._reporter.say(one_line(f"{file} now reaches through mcpd: {units}."))
            import_report.warn_of_tokens(file, plan, self._reporter)
        import_report.show_skipped(plan.skipped[already_shown:], self._reporter)
        if len(problems) < len(replacements):
            undo = "`mcpd import --undo` puts their entries back."
            self._reporter.say(f"Restart those clients. {undo}")
        return problems

    def _start(
        self, server: PlannedServer, plan: ImportPlan, imports: ImportRecord
    ) -> list[PlannedEntry]:
        """Write and test the server's unit, and return the entries that can now be replaced."""
        if server.is_untrusted and server.undecided:  # Even a test start would use the network.
            plan.skip(server, import_report.why_undecided(server))
            return []
        try:
            tools = self._write_unit(server, imports)
        except NoDaemonError:
            raise
        except McpdError as error:
            plan.skip(server, str(error))
            return []
        record.write(self._paths, imports)

        if isinstance(tools, NeedsSignIn):
            plan.skip(server, f"sign in, and import again. {tools.advice}")
            return []
        noun = "tool" if len(tools) == 1 else "tools"
        self._reporter.say(f"{server.unit} starts, with {len(tools):,} {noun}.")
        if server.undecided:
            plan.skip(server, import_report.why_undecided(server))
            return []
        return [_fit_tool_names(entry, server.unit, tools) for entry in server.entries]

    def _write_unit(self, server: PlannedServer, imports: ImportRecord) -> list[str] | NeedsSignIn:
        paths, unit, draft = self._paths, server.unit, server.draft
        workspaces = (entry.scope.workspace(paths.user) for entry in server.entries)
        workspace = next(filter(None, workspaces), None)
        if draft:
            questions = self._questions.about(unit)
            tools = create_unit(
                paths,
                unit,
                draft,
                workspace,
                questions,
                self._reporter,
                is_untrusted=server.is_untrusted,
            )
            network = draft.listed("network", "allow") or None
            imported = ImportedUnit(unit, server.undecided, network, identity(draft.keys))
            imports.forget_unit(unit)
            imports.units[server.fingerprint] = imported
            return tools
        if server.revised:
            ConfigFile(paths.unit_file(unit)).save(server.revised.text.encode())
        tools = try_start(paths, unit, workspace, self._reporter)
        imports.units[server.fingerprint].undecided = server.undecided
        return tools


def _fit_tool_names(entry: PlannedEntry, unit: str, tools: list[str]) -> PlannedEntry:
    """Merged tool names leave room for an entry called mcpd. A longer name may not fit."""
    room = MAX_LENGTH - len(entry.scope.entry_name) + len("mcpd")
    if room < MAX_LENGTH and any(len(f"{unit}__{tool}") > room for tool in tools):
        return entry._replace(keeps_name="its tools' names are long")
    return entry
