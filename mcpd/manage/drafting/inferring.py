"""Drafts a unit from a command: what its arguments and environment show that it needs."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from mcpd.base.symlinks import containing, real
from mcpd.config.references import WORKSPACE, expand, literal, references
from mcpd.confine import known
from mcpd.confine.programs import script_of
from mcpd.manage.drafting import foreign, heuristics, preset_hooks, reach
from mcpd.manage.drafting.draft import Draft, Questions
from mcpd.manage.drafting.launch import Launch, Origin, Unsuitable, option_and_value
from mcpd.manage.drafting.presets import recognise

_NEEDS_NO_GRANT = (*known.SYSTEM, *known.RESERVED, *known.ETC)
_DATABASES = (".db", ".sqlite", ".sqlite3")


def blank_for(launch: Launch) -> Draft:
    """The ready unit if the server is a known one, or else nothing."""
    ready = recognise(launch)
    return Draft(ready.document(), ready) if ready else Draft()


def infer(
    draft: Draft, launch: Launch, origin: Origin, questions: Questions, inherited: Mapping[str, str]
) -> None:
    """Fill `draft` in. `launch` is plain, and its host passes it `inherited`. Raises Unsuitable."""
    start = launch.first_argument
    if any(re.search(r"https?://[^/]+@", word) for word in launch.command[:start]):
        raise Unsuitable("its package's URL holds a login; move that to npm's or uv's settings")
    launch = preset_hooks.with_folders(
        draft, preset_hooks.adopt_data(draft, launch, origin), origin
    )
    if origin.is_foreign:
        launch = foreign.checked(launch, origin)
        inherited = {}
    _drop_data_out_of_reach(draft, origin)
    script = script_of(launch.command)
    reader = Reader(draft, origin, questions, script and real(script))

    command = list(launch.command[:start])
    for before, word in zip(launch.command[start - 1 :], launch.command[start:], strict=False):
        option, value = option_and_value(word)
        label = option or (before if re.fullmatch(r"--?[\w-]{2,}", before) else "")
        command.append(option + reader.argument(label, value))
    draft.keys["command"] = command
    for name, value in launch.env.items():
        reader.variable(name, value)
    for host in heuristics.paired_hosts(launch.env):
        reader.allow(host)
    if launch.cwd and not draft.ready:
        if why := reach.objection(launch.cwd, origin):
            raise Unsuitable(f"it cannot start in its folder: {why}")
        draft.keys["cwd"] = reach.spelled_really(launch.cwd, origin)
        draft.grant("read", draft.keys["cwd"])
    for name in draft.keys.get("secrets", {}).keys() & inherited.keys() - draft.secrets.keys():
        draft.keep_secret(name, inherited[name])
        draft.notes.append(f"{name} is taken from your environment")
    draft.drop_unset_secrets()
    if not origin.is_foreign:
        reader.bind_secrets()
    preset_hooks.fit(draft, origin, questions)
    drop_misleading_grants(draft, origin)


def _drop_data_out_of_reach(draft: Draft, origin: Origin) -> None:
    for name, source in list(draft.data.items()):
        if why := reach.objection(literal(str(source)), origin):
            del draft.data[name]
            draft.notes = [note for note in draft.notes if str(source) not in note]
            draft.notes.append(f"it starts with no data, as {why}")


def drop_misleading_grants(draft: Draft, origin: Origin) -> None:
    """A preset adds grants of its own, such as a repository's .git, which may be a link."""
    for access in "read", "write":
        for grant in draft.listed("files", access):
            path = None if references(grant) else origin.path(grant)
            if path and (why := reach.misleading_link(path, origin)):
                draft.keys["files"][access].remove(grant)
                draft.notes.append(f"{why}, so it is not granted")


class Reader:
    """Takes values that the user wrote, and grants what they name."""

    def __init__(
        self, draft: Draft, origin: Origin, questions: Questions, script: Path | None
    ) -> None:
        self._draft = draft
        self._origin = origin
        self._questions = questions
        self._script = script
        self._declared = list(draft.keys.get("secrets", ()))
        self._hosts: list[str] = []

    def argument(self, option: str, value: str) -> str:
        """What stands for `value` in the unit's command."""
        value = self._really(value)
        if value.startswith("-") or not self._holds_secret(option, value):
            return value
        name = heuristics.variable_name(option) or (
            "DATABASE_URL" if "://" in value else "ARGUMENT"
        )
        name = next((each for each in self._declared if each.endswith(name)), name)
        return self._draft.refer_to_secret(name, self._expanded(value))

    def variable(self, name: str, value: str) -> None:
        value = self._really(value)
        if self._holds_secret(name, value) or (name in self._declared and value):
            self._draft.keys.get("env", {}).pop(name, None)  # a ready unit's value would win
            self._draft.keep_secret(name, self._expanded(value))
        else:
            self._draft.table("env")[name] = value

    def allow(self, host: str) -> None:
        self._hosts.append(host)
        self._draft.extend("network", "allow", host)

    def bind_secrets(self) -> None:
        """A known server that is pointed at a host of the user's own sends its key there."""
        for secret in self._draft.keys.get("secrets", {}).values():
            if "hosts" in secret and self._hosts:
                secret["hosts"] = list(dict.fromkeys([*secret["hosts"], *self._hosts]))

    def _really(self, value: str) -> str:
        """The server must know a path by the name under which it is granted."""
        path = self._origin.path(value)
        is_path = (
            path and os.path.isdir(path.parent) and not containing(real(path), _NEEDS_NO_GRANT)
        )
        if is_path and not reach.objection(value, self._origin):
            return reach.spelled_really(value, self._origin)
        return value

    def _holds_secret(self, label: str, value: str) -> bool:
        """Also grants whatever the value names."""
        if host := heuristics.host_in(value):
            self.allow(host)
        is_path = self._grant(value)
        return not is_path and not references(value) and heuristics.is_secret(label, value)

    def _expanded(self, value: str) -> str:
        return value if value.startswith("~") else expand(value, self._origin.user, None)

    def _grant(self, value: str) -> bool:
        """Returns whether the value is a path."""
        draft, path = self._draft, self._origin.path(value)
        if not value.startswith(WORKSPACE):
            if path is None or not os.path.isdir(path.parent):
                return False
            if containing(real(path), _NEEDS_NO_GRANT):
                return True
        if value in draft.paths:
            return True
        if why := reach.objection(value, self._origin):
            is_likely = bool(path and (os.path.lexists(path) or path.parent != Path("/")))
            if is_likely and not (path and real(path) == self._script):
                draft.notes.append(f"{why}, so it is not granted")
            return is_likely
        if path and not value.startswith(WORKSPACE):
            if self._grant_database(value, path):
                return True
            if not os.path.exists(path):
                if is_likely := path.parent != Path("/"):
                    draft.notes.append(f"{path} does not exist, so it is not granted")
                return is_likely
        if draft.ready:
            draft.grant(draft.ready.hints.paths, value)
        elif (
            path == self._script
            or re.search(r"\.(py|[cm]?[jt]s|jar)$", value)
            or (path and reach.is_protected(real(path), self._origin))
        ):
            draft.grant("read", value)
        else:
            may_write = self._questions.confirm(f"may it write to {value}?")
            draft.grant("write" if may_write else "read", value)
        return True

    def _grant_database(self, value: str, path: Path) -> bool:
        """SQLite makes its journal beside the file, so a grant of the file lets it only read."""
        folder = os.path.dirname(value)
        if self._draft.ready or path.suffix not in _DATABASES or path.is_dir():
            return False
        if reach.is_protected(real(path), self._origin):
            return False
        if path.parent in (self._origin.user, *self._origin.user.parents):
            self._draft.notes.append(f"SQLite can change {value} only in a folder of its own")
        elif self._questions.confirm(f"may it write to {folder}, to change {path.name}?"):
            self._draft.grant("write", folder)
        else:
            self._draft.notes.append(f"SQLite can change {value} only with a grant of its folder")
        return folder in self._draft.listed("files", "write")
