"""Answers an instance that lacks a right: from what is already known, or else through the queue.

1. The unit's own grants, a session's earlier yes and a remembered no answer at once.
2. An instance has one question open at a time, and its timeouts stop meanwhile.
3. A client is asked only if the need is certainly its own, and only during one of its calls.
4. Answers belong to sessions, so they outlast a restart of the server.
5. After a no, the open calls say that something was refused. They name a path only if it is the
   client's project, because any other name would tell the model what exists outside the sandbox.
"""

import os
import shlex
import weakref
from collections.abc import Callable
from functools import partial
from pathlib import Path

import trio

from mcpd.approvals import grants
from mcpd.approvals.grants import GrantAnswers
from mcpd.approvals.question import Answer, Question
from mcpd.approvals.queue import RequestQueue
from mcpd.base.text import inert
from mcpd.config.unit import Unit
from mcpd.confine.system import SystemPaths
from mcpd.policy import trifecta
from mcpd.policy.needs import Need
from mcpd.router.caller import Caller
from mcpd.router.open_call import OpenCall
from mcpd.router.questions import elicitation
from mcpd.supervisor.instance import Instance


class UnitRequests:
    """What all the instances of one unit share: its file, the queue, and each session's answers."""

    def __init__(
        self, name: str, file: Path, queue: RequestQueue, system: Callable[[], SystemPaths]
    ) -> None:
        self.name = name
        self.file = file
        self.queue = queue
        self.system = system
        self.is_removed = False
        self.kept_paths: set[str] = set()  # `always` wrote these, and they are not loaded yet.
        # A key is a caller, or else an instance that has no client.
        self._answers = weakref.WeakKeyDictionary[object, GrantAnswers]()

    def answers_of(self, session: object) -> GrantAnswers:
        return self._answers.setdefault(session, GrantAnswers())

    def forget(self) -> None:
        self._answers.clear()
        self.queue.forget(self.name)

    async def keep(self, need: Need) -> None:
        """Write a grant to the unit's file. Raises McpdError."""
        from mcpd.loader import unit_edits  # Most daemons never edit a unit.

        system = self.system()
        if need.kind == "host":
            added = {"hosts": [need.subject]}
        else:
            path = unit_edits.grant_of(Path(need.subject), system.user)
            self.kept_paths.add(path)
            added = {need.kind: [path]}
        await trio.to_thread.run_sync(partial(unit_edits.write_grants, self.file, system, **added))

    async def turn_off_trifecta_guard(self) -> None:
        """Raises McpdError."""
        from mcpd.loader import unit_edits

        await trio.to_thread.run_sync(unit_edits.turn_off_trifecta_guard, self.file)


class NeedHandler:
    """Serves one instance. `calls` returns those that are open there or wait for its start."""

    def __init__(
        self,
        requests: UnitRequests,
        instance: Instance,
        workspace: Path | None,
        *,
        is_shared: bool,
        unit: Callable[[], Unit],
        users: Callable[[], list[Caller]],
        calls: Callable[[], list[OpenCall]],
    ) -> None:
        self._requests = requests
        self._instance = instance
        self._workspace = workspace
        self._is_shared = is_shared
        self._unit = unit
        self._users = users
        self._calls = calls
        self._turn = trio.Lock()

    async def ask(self, need: Need, caller: Caller | None, call: OpenCall | None = None) -> bool:
        """Return whether the need is granted. It may wait for the user.

        `caller` is None if it is not certain whose need it is. `call` is given if the need was
        found in a call that has not been sent yet.
        """
        if self._requests.is_removed:
            return False  # Its request would pass for that of the next unit of this name.
        subject = os.fsencode(need.subject)
        if self._instance.redact(subject) != subject:
            return False  # A question would carry the unit's secret to the client and the logs.
        if not need.subject.isprintable():
            need = need._replace(can_be_kept=False)
        answer = self._known_answer(need, caller)
        if answer is None:
            with self._instance.timeouts_stopped():
                async with self._turn:
                    answer = self._known_answer(need, caller)
                    if answer is None:
                        answer = await self._ask_user(need, caller, call)
        if answer in ("yes", "always"):
            role = trifecta.role_with(self._requests.name, self._unit(), need)
            for user in self._users():
                user.history.add(role)
            return True
        for each in [call] if call else self._calls_of(caller):
            is_own = each.request.caller is caller
            each.refusal_note = self._note(need, answer, caller if is_own else None)
        return False

    def _calls_of(self, caller: Caller | None) -> list[OpenCall]:
        return [call for call in self._calls() if caller in (None, call.request.caller)]

    def _sessions(self, caller: Caller | None) -> list[GrantAnswers]:
        """Return the answers of the caller, or else of everyone whom the instance serves."""
        if caller:
            return [self._requests.answers_of(caller)]
        return [self._requests.answers_of(each) for each in (self._instance, *self._users())]

    def _known_answer(self, need: Need, caller: Caller | None) -> Answer | None:
        granted = grants.own_grants(self._unit(), self._requests.system().user, self._workspace)
        for session in self._sessions(None):
            granted += session.granted
        if grants.is_covered(need, granted):
            return "yes"
        if any(session.has_refused(need) for session in self._sessions(caller)):
            return "no"
        return None

    async def _ask_user(
        self, need: Need, caller: Caller | None, call: OpenCall | None
    ) -> Answer | None:
        queue, sessions = self._requests.queue, self._sessions(caller)
        calls = [call] if call else self._calls_of(caller)
        question = self._question(need, calls)
        # A start that only reads the server's lists must leave a yes for the client that follows.
        has_called = bool(calls or (caller and caller.name))
        answer = queue.take_late_answer(question, caller, is_used_up=has_called)
        was_shown = False
        if answer is None and all(session.may_ask(need) for session in sessions):
            carriers = [each for each in calls if caller and elicitation.can_ask(each)]
            client = partial(elicitation.ask, carriers[-1]) if carriers else None
            answer, was_shown = await queue.ask(question, caller, client)
        elif answer is None:
            queue.leave_for_review(question, caller)
        for session in sessions:
            if answer == "no":
                session.refused.append(need)
            elif answer:
                session.granted.append(need)
            elif was_shown:
                session.dismissed.append(need)
        return answer

    def _question(self, need: Need, calls: list[OpenCall]) -> Question:
        unit = self._requests.name
        tools = {call.name for call in calls}
        tool = tools.pop() if len(tools) == 1 else None
        return Question(
            unit,
            need.kind,
            inert(need.subject),
            grants.wording(unit, need, tool, is_shared=self._is_shared),
            key=(need, self._is_shared),
            keep=partial(self._requests.keep, need) if need.can_be_kept else None,
            risk=need.risk,
        )

    def _note(self, need: Need, answer: Answer | None, caller: Caller | None) -> str:
        """`caller` is None if the need may be another client's, and so may be its secret."""
        unit = self._requests.name
        is_named = caller and (need.kind == "host" or Path(need.subject) == caller.workspace)
        thing = "a host" if need.kind == "host" else "a file or folder"
        if is_named:
            thing = need.subject
        refused = f"{unit} was refused access to {thing}, so this answer may be incomplete."
        if answer == "no":
            return f"{refused} The user did not allow it."
        commands = f"`mcpd review {unit}` and then `mcpd approve {unit}`"
        if is_named and need.can_be_kept:
            allow = shlex.join(["mcpd", "allow", unit, f"--{need.kind}", need.subject])
            commands += f", or `{allow}`"
        return (
            f"{refused} Nobody could be asked. To allow it, the user can run {commands}."
            " The call can then be made again."
        )
