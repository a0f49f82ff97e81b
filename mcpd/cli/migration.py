"""One run of `mcpd import`: plan, ask, try each server, and only then edit the hosts' files."""

import contextlib
import functools
import os
import shlex
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import click
import tomlkit

from mcpd.base.errors import McpdError
from mcpd.base.paths import Paths
from mcpd.base.text import one_line
from mcpd.cli import enrolment
from mcpd.cli.enrolment import Prompts, SignIn
from mcpd.cli.output.figures import counted
from mcpd.cli.output.printing import tell
from mcpd.confine.workspace import guessed
from mcpd.manage.clients import entries, moving, record, scopes
from mcpd.manage.clients.entries import Surroundings
from mcpd.manage.clients.file import HostFile, Unusable, read_plain
from mcpd.manage.clients.planning import Left, Plan, Planner, Server, Use, identity
from mcpd.manage.clients.record import Made, Record
from mcpd.manage.drafting import binding, foreign, heuristics
from mcpd.manage.drafting.draft import NETWORK_QUESTION, Draft, Questions, chosen_hosts
from mcpd.manage.drafting.launch import Unsuitable
from mcpd.router.names import MAX_LENGTH
from mcpd.secrets.store import SecretError, SecretStore


class Migration:
    def __init__(
        self,
        paths: Paths,
        networks: Mapping[str, str],
        named: Sequence[str],
        *,
        yes: bool,
        dry_run: bool,
    ) -> None:
        self._places = paths
        self._networks = networks
        self._named = named
        self._yes = yes
        self._dry_run = dry_run
        self._questions = Questions() if yes or dry_run or not os.isatty(0) else Prompts()
        self._project = guessed(os.getcwd(), paths.user.resolve())

    def run(self, files: Sequence[Path], *, keep_names: bool) -> None:
        """Raises McpdError, at the end, if some file could not be read or written."""
        user = self._places.user
        found = scopes.named(files, user) if files else scopes.discover(user, self._project)
        ask = functools.cache(lambda name: self._questions.secret(f"The value of {name}") or None)
        around = Surroundings(user, os.environ, ask)
        try:
            with self._record() as done:
                planner = Planner(self._places, done, around, self._questions, self._project)
                plan = planner.plan(found, keep_names=keep_names)
                unasked = [] if files else self._without_consent(plan, found)
                if self._yes and not self._dry_run:
                    _leave_out(plan, unasked, _how_to_consent)
                self._choose_networks(plan)
                self._show(plan, unasked)
                if self._may_proceed(plan, unasked):
                    found.problems.extend(self._carry_out(plan, done))
        except (Unusable, Unsuitable, SecretError) as error:
            found.problems.append(str(error))
        if found.problems:
            raise McpdError("\n".join(one_line(each, 2000) for each in found.problems))

    def _record(self) -> contextlib.AbstractContextManager[Record]:
        if self._dry_run:
            return contextlib.nullcontext(record.read(self._places))
        return record.held(self._places)

    def _without_consent(self, plan: Plan, found: scopes.Found) -> list[Use]:
        """The entries of the project's files that the command line does not name."""
        listed = list(entries.outside(found))
        for name in sorted(set(self._named) - {name for _, name, _ in listed}):
            tell(f'No entry is called "{name}", so its --entry has no effect.', err=True)
        # A project could use the name of a server of the user's, for which the option was meant.
        own = {name for scope, name, _ in listed if not scope.is_foreign}
        return [
            use
            for server in plan.servers.values()
            for use in server.uses
            if use.scope.is_foreign
            and use.name not in self._named
            and (server.unit not in self._networks or server.unit in own)
        ]

    def _choose_networks(self, plan: Plan) -> None:
        undecided = {server.unit: server for server in plan.servers.values() if server.undecided}
        for unit in sorted(self._networks.keys() - undecided.keys()):
            tell(f'No unknown server is called "{unit}", so its --network has no effect.', err=True)
        for unit, server in undecided.items():
            if unit not in self._networks and isinstance(self._questions, Prompts):
                use = server.uses[0]
                tell(one_line(f'mcpd does not know the server "{use.name}" in {use.scope.file}.'))
                if server.hosts_named:
                    tell(one_line(f"It asks to reach {', '.join(server.hosts_named)}."))
            answer = self._networks.get(unit) or self._questions.about(unit).text(NETWORK_QUESTION)
            if answer:
                self._choose_network(server, answer)
            elif server.is_foreign and server.draft:
                foreign.limit_network(server.draft, [])

    def _choose_network(self, server: Server, answer: str) -> None:
        if server.draft is None:
            server.revised = self._written(server.unit)
        draft = server.draft or server.revised
        assert draft
        if server.is_foreign:
            server.undecided = not foreign.limit_network(draft, chosen_hosts(answer, []))
        else:
            draft.table("network")["allow"] = chosen_hosts(answer, draft.listed("network", "allow"))
            server.undecided = False
        binding.bind_tokens(draft)

    def _written(self, unit: str) -> Draft:
        keys = tomlkit.parse(HostFile(self._places.units / f"{unit}.toml").text)
        store = SecretStore(self._places)
        stored = store.all().get(unit, {}).keys() & keys.get("secrets", {}).keys()
        return Draft(keys, secrets={name: store.get(unit, name) for name in sorted(stored)})

    def _show(self, plan: Plan, unasked: list[Use]) -> None:
        for server in plan.servers.values():
            draft = server.draft
            tell(f"{server.unit} ({_kind(draft)})")
            for use in server.uses:
                own = f"; keeps its entry, as {use.keeps_name}" if use.keeps_name else ""
                enrolment.say_fact("From", f'"{use.name}" in {use.scope.file}{own}')
                if use in unasked:
                    enrolment.say_fact("Note", _how_to_consent(use))
            if draft:
                with contextlib.suppress(McpdError):  # trying it will report that
                    enrolment.show_reach(self._places, server.unit, draft)
            for note in server.revised.notes if server.revised else ():
                enrolment.say_fact("Note", note)
            if _kind(draft) == "unknown":
                enrolment.say_fact("Note", "it gets only the variables that its entry names")
            if draft and draft.is_remote and not draft.secrets:
                sign_in = f"`mcpd login {server.unit}` makes one for all hosts"
                enrolment.say_fact("Note", f"a host's sign-in does not carry over; {sign_in}")
            if server.undecided:
                enrolment.say_fact("Note", _why_undecided(server))
            tell("")
        _show_left(plan.left)
        for warning in plan.warnings:
            tell(one_line(f"Warning: {warning}."))

    def _may_proceed(self, plan: Plan, unasked: list[Use]) -> bool:
        if not any(map(_has_work, plan.servers.values())):
            tell("Nothing to import.")
            return False
        if self._yes or self._dry_run:
            return not self._dry_run
        ready = [use for each in plan.servers.values() if _has_work(each) for use in each.uses]
        try:
            refused = [use for use in ready if use in unasked and not _consents(use)]
            _leave_out(plan, refused, lambda _: "you said no")
            if all(use in unasked for use in ready):
                return True
            return click.confirm("Write these units, try them, and replace their entries?")
        except click.Abort:
            raise McpdError("nothing was changed; answer the question, or pass --yes") from None

    def _carry_out(self, plan: Plan, done: Record) -> list[str]:
        by_file: dict[Path, list[tuple[str, Use]]] = {}
        left: list[Left] = []
        for server in plan.servers.values():
            if server.is_foreign and server.undecided:  # even a trial would use the network
                left += (Left(use.scope, use.name, _why_undecided(server)) for use in server.uses)
                continue
            try:
                tools = self._try(server, done)
            except McpdError as failure:
                left += (Left(use.scope, use.name, str(failure)) for use in server.uses)
                continue
            if isinstance(tools, SignIn):
                why = f"sign in, and import again. {tools.advice}"
                left += (Left(use.scope, use.name, why) for use in server.uses)
                continue
            tell(f"{server.unit} starts, with {counted(len(tools), 'tool')}.")
            for use in server.uses:
                if server.undecided:
                    left.append(Left(use.scope, use.name, _why_undecided(server)))
                else:
                    fitted = _within_limits(use, server.unit, tools)
                    by_file.setdefault(use.scope.file, []).append((server.unit, fitted))
        problems = []
        for file, uses in by_file.items():
            try:
                moving.move_in(self._places, done, file, uses)
                tell(one_line(f"{file} now reaches through mcpd: {', '.join(u for u, _ in uses)}."))
            except Unusable as error:
                problems.append(str(error))
            else:
                _warn_of_tokens(file, plan)
        _show_left(left)
        if len(problems) < len(by_file):
            tell("Restart those hosts. `mcpd import --undo` puts their entries back.")
        return problems

    def _try(self, server: Server, done: Record) -> list[str] | SignIn:
        paths, unit = self._places, server.unit
        workspace = next(filter(None, (u.scope.workspace(paths.user) for u in server.uses)), None)
        if server.draft:
            tools = enrolment.enrol(paths, unit, server.draft, workspace)
            done.made = {key: made for key, made in done.made.items() if made.unit != unit}
            command = identity(server.draft.keys)
            made = Made(unit, server.undecided, _network(server.draft), command)
            done.made[server.fingerprint] = made
        else:
            if server.revised:
                HostFile(paths.units / f"{unit}.toml").save(server.revised.text.encode())
            tools = enrolment.trial(paths, unit, workspace)
            done.made[server.fingerprint].undecided = server.undecided
        record.write(paths, done)
        return tools


def _has_work(server: Server) -> bool:
    return not server.undecided or bool(server.draft and not server.is_foreign)


def _consents(use: Use) -> bool:
    question = f'Import "{one_line(use.name)}" from the project\'s {one_line(str(use.scope.file))}?'
    return click.confirm(question)


def _how_to_consent(use: Use) -> str:
    command = shlex.join(["mcpd", "import", f"--entry={use.name}"])
    return f"anyone may have written a project's file; if you trust this entry, run {command}"


def _leave_out(plan: Plan, uses: list[Use], reason: Callable[[Use], str]) -> None:
    plan.left += (Left(use.scope, use.name, reason(use)) for use in uses)
    for server in plan.servers.values():
        server.uses = [use for use in server.uses if use not in uses]
    plan.servers = {key: server for key, server in plan.servers.items() if server.uses}


def _warn_of_tokens(file: Path, plan: Plan) -> None:
    """Comments stay, and so do entries that could not move."""
    drafts = (server.draft for server in plan.servers.values() if server.draft)
    moved = [value for draft in drafts for value in draft.secrets.values() if len(value) >= 8]
    lines = enumerate(read_plain(file).decode(errors="replace").split("\n"), 1)
    holding = [
        str(n)
        for n, line in lines
        if heuristics.TOKEN.search(line) or any(v in line for v in moved)
    ]
    if holding:
        where = ", ".join(holding)
        tell(one_line(f"Warning: {file} still seems to hold a token, on line {where}."))


def _kind(draft: Draft | None) -> str:
    if draft is None:
        return "written earlier"
    return "remote" if draft.is_remote else "known" if draft.ready else "unknown"


def _network(draft: Draft) -> list[str] | None:
    return draft.listed("network", "allow") or None


def _within_limits(use: Use, unit: str, tools: list[str]) -> Use:
    """Merged names leave room for an entry called mcpd. Under a longer one they may not fit."""
    room = MAX_LENGTH - len(use.scope.entry_name) + len("mcpd")
    if room < MAX_LENGTH and any(len(f"{unit}__{tool}") > room for tool in tools):
        return use._replace(keeps_name="its tools' names are long")
    return use


def _why_undecided(server: Server) -> str:
    if server.hosts_named:
        hosts = shlex.quote(f"{server.unit}={','.join(server.hosts_named)}")
        return (
            "a project's server gets no network until you choose; for what it asks to reach:"
            f" mcpd import --network {hosts}"
        )
    return (
        "starting does not show which hosts it needs, so its entry stays until you choose:"
        f" mcpd import --network {server.unit}=none, =public or =HOST,HOST"
    )


def _show_left(left: list[Left]) -> None:
    for each in left:
        tell(one_line(f'Left "{each.name}" in {each.scope.file}: {each.reason}'))
