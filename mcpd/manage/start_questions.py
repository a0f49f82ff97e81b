"""Offers a new unit, in the terminal, what its test start showed that it lacks.

1. The offers are the logins that its variables point to, the paths that the server looked for,
   and the project if the server is likely to work on it. Everything else waits for its first need.
2. Each thing is offered once, and a server gets few questions in all. One question lists the paths
   that a start lacked, but each risky path has its own.
3. Nothing is granted without an answer. A project's entry is offered only that project.
"""

import os
import re
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal

from mcpd.approvals.question import quoted
from mcpd.base.symlinks import containing, real
from mcpd.base.text import one_line
from mcpd.config.edits import holds
from mcpd.config.references import WORKSPACE, expand, references
from mcpd.loader.unit_edits import grant_of
from mcpd.manage.daemon_client import Json
from mcpd.manage.drafting.draft import Draft
from mcpd.manage.drafting.heuristics import variable_name
from mcpd.manage.interaction import Questions
from mcpd.policy.needs import Need

_Access = Literal["read", "write"]

_MAX_QUESTIONS = 3
# A longer question would not be read, and the terminal would cut it off.
_MAX_LISTED = 4
_MAX_PATH = 200
_VERBS = {"read": "read", "write": "read and write"}
# Each row has a login's folder, the variables that imply it, and those that replace it.
_LOGINS = (
    (".aws", r"AWS_(DEFAULT_)?(PROFILE|REGION)", r"AWS_(ACCESS_KEY_ID|SHARED_CREDENTIALS_FILE)"),
    (".kube", r"KUBECONFIG|(KUBE|K8S)_(CONTEXT|NAMESPACE)", r"K8S_TOKEN"),
    (".config/gcloud", r"GOOGLE_CLOUD_PROJECT|CLOUDSDK_.+", r"GOOGLE_APPLICATION_CREDENTIALS"),
    (".azure", r"AZURE_(SUBSCRIPTION|TENANT)_ID", r"AZURE_CLIENT_SECRET"),
)
_PATH_PARAMETER = re.compile(
    r"(^|_)(FILE|FILENAME|FILEPATH|PATH|DIR|DIRECTORY|FOLDER|CWD|ROOT)S?(_NAME)?$"
)


class StartQuestions:
    """Adds what the user agrees to to `draft`. `project` is the folder of the test start."""

    def __init__(
        self, draft: Draft, user: Path, questions: Questions, *, is_untrusted: bool = False
    ) -> None:
        self._draft = draft
        self._user = user
        self._questions = questions
        self._is_untrusted = is_untrusted
        self._offered: list[object] = []
        self._asked = 0
        self._has_documents = False
        self._has_key = bool(draft.secrets) or any(self._logins())

    def before_start(self, project: Path | None) -> None:
        """A server that only one project uses is likely about it, unless it has a service's key."""
        if project and "project" in self._draft.keys and not self._has_key:
            self._offer_project(project)
        if not self._is_untrusted:
            for need in self._logins():
                self._offer([need], "its variables point to")

    def after_start(
        self, project: Path | None, needs: Sequence[Need], tools: Sequence[Json] | None
    ) -> bool:
        """Return whether the draft has a new grant, so that the server must start again.

        `tools` is None if the start failed.
        """
        before = self._draft.text
        starts_in = project if self._draft.keys.get("cwd") == "." else None
        outside = [need for need in needs if Path(need.subject) != starts_in]
        if not self._is_untrusted:
            self._offer_paths(outside)

        # A server that starts with a folder of documents more likely works there.
        works_elsewhere = tools is not None and self._has_documents
        has_looked = len(outside) < len(needs)
        if project and not works_elsewhere and (has_looked or self._works_on_files(tools or ())):
            self._offer_project(project)
        return self._draft.text != before

    def unanswered_logins(self) -> list[Need]:
        return [] if self._questions.can_ask or self._is_untrusted else list(self._logins())

    def _logins(self) -> Iterator[Need]:
        """Yield the logins that the unit's variables point to, and that it is not granted."""
        names = [*self._draft.keys.get("env", ()), *self._draft.secrets]
        for name, implying, replacing in _LOGINS:
            folder = real(self._user / name)
            is_implied = any(re.fullmatch(implying, each) for each in names)
            is_replaced = any(re.fullmatch(replacing, each) for each in names)
            is_named = any(containing(path, [folder]) for path in self._granted(self._draft.paths))
            if is_implied and folder.is_dir() and not (is_replaced or is_named):
                yield Need("read", str(self._user / name), risk="it holds keys or logins")

    def _works_on_files(self, tools: Sequence[Json]) -> bool:
        """With a key or a folder of its own, a server more likely means the files there."""
        if self._has_key or not _names_paths(tools):
            return False
        arguments = " ".join(self._draft.keys["command"])
        named = [path for path in self._draft.paths if path in arguments]
        return not any(map(os.path.isdir, self._granted(named)))

    def _offer_project(self, project: Path) -> None:
        """The grant names the path, because ${workspace} would need every client to have one."""
        writable = self._draft.listed("files", "write")
        is_settled = WORKSPACE in self._draft.paths or containing(project, self._granted(writable))
        if self._draft.keys.get("cwd") != "." or is_settled or project in self._offered:
            return
        if not self._take_turn([project]):
            return
        question = f"may it use the project {project}? none, read or write"
        answer = self._questions.text(question, "none").lower()
        if answer not in ("none", "no", "n", "read", "write"):
            answer = self._questions.text("type none, read or write", "none").lower()
        if answer in ("read", "write"):
            access: _Access = "write" if answer == "write" else "read"
            self._draft.grant(access, grant_of(project, self._user))

    def _offer_paths(self, needs: Sequence[Need]) -> None:
        lead = "it looked for"
        written = {need.subject for need in needs if need.kind == "write" and not need.risk}
        new = [
            need
            for need in needs
            if need.can_be_kept
            and len(need.subject) <= _MAX_PATH
            and not self._was_offered(need)
            and not (need.kind == "read" and need.subject in written)
        ]
        plain = [need for need in new if not need.risk][:_MAX_LISTED]
        if plain and self._offer(plain, lead):
            self._has_documents |= any(map(self._is_for_documents, plain))
        for need in new:
            if need.risk:
                self._offer([need], lead)

    def _offer(self, needs: Sequence[Need], lead: str) -> bool:
        """Ask one question, and return whether the user has granted all of `needs`."""
        if not self._take_turn(needs):
            return False
        grants: list[tuple[_Access, str]] = []
        for need in needs:
            access: _Access = "write" if need.kind == "write" else "read"
            grants.append((access, grant_of(Path(need.subject), self._user)))
        if len(grants) == 1:
            [(access, path)] = grants
            risk = f" Risky: {needs[0].risk}." if needs[0].risk else ""
            question = f"{lead} {path}.{risk} May it {_VERBS[access]} there?"
        else:
            listed = "; ".join(f"{_VERBS[access]} {quoted(path)}" for access, path in grants)
            question = f"{lead} {len(grants)} paths. May it do all of this: {listed}?"
        if not self._questions.confirm(question):
            return False
        for access, path in grants:
            self._draft.grant(access, path)
        return True

    def _is_for_documents(self, need: Need) -> bool:
        """A hidden folder holds a program's settings."""
        folder = Path(need.subject)
        return need.kind == "write" and folder.is_dir() and holds(real(self._user), folder)

    def _was_offered(self, need: Need) -> bool:
        return any(isinstance(each, Need) and each[:2] == need[:2] for each in self._offered)

    def _take_turn(self, subjects: Sequence[Path | Need]) -> bool:
        if self._asked >= _MAX_QUESTIONS:
            return False
        self._asked += 1
        self._offered += subjects
        return True

    def _granted(self, templates: Sequence[str]) -> list[Path]:
        fixed = (each for each in templates if not references(each))
        return [real(expand(each, self._user, None)) for each in fixed]


def _names_paths(tools: Sequence[Json]) -> bool:
    for tool in tools:
        parameters = tool.get("inputSchema", {}).get("properties")
        names = map(variable_name, parameters) if isinstance(parameters, dict) else ()
        if any(map(_PATH_PARAMETER.search, names)):
            return True
    return False


def describe(unit: str, needs: Sequence[Need]) -> Iterator[str]:
    """Say what the server still lacks. A server chose the path, so no risky grant is advised."""
    for need in needs:
        path = one_line(need.subject)
        lack = f"{unit} looked for {path}, and may not {need.kind} there"
        if need.risk:
            yield f"{lack}: {need.risk}. `mcpd review {unit}` shows the request."
        elif need.can_be_kept:
            allow = shlex.join(["mcpd", "allow", unit, f"--{need.kind}", path])
            yield f"{lack}. It asks at its first need, or you can run: {allow}"
        else:
            yield f"{lack}."
