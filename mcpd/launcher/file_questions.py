"""Asks for the files that a running sandbox lacks, and gives it those that the user grants.

1. `confine.offers` decides what is asked. The router decides who answers.
2. A question can stay open for long. So a grant is checked again after the yes, and the sandbox's
   whole plan is made again, with all that has come under protection meanwhile.
3. If the running sandbox cannot take a grant, the server must start again with it.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import trio

from mcpd.base.errors import McpdError
from mcpd.confine.grants import AskedGrant
from mcpd.confine.offers import Offer, Offers
from mcpd.confine.plan import SandboxPlan, widened_rules
from mcpd.confine.system import SystemPaths
from mcpd.launcher.launch import RunningSandbox
from mcpd.policy.needs import AskForGrant
from mcpd_sandbox.broker.client import FileRefusal
from mcpd_sandbox.errors import SandboxError


@dataclass(frozen=True)
class FileQuestions:
    """The way from one sandbox to the user, and back to the server's instance."""

    ask_for_grant: AskForGrant
    has_open_call: Callable[[], bool]
    on_widened: Callable[[SandboxPlan], None]
    on_restart_needed: Callable[[Sequence[Offer]], None]  # It gets all that the user has granted.
    earlier: Sequence[Offer] = ()  # The last sandbox ended in order to get these.

    async def still_granted(self) -> list[Offer]:
        """The router knows whether the earlier answers hold for this server's clients."""
        return [offer for offer in self.earlier if await self.ask_for_grant(offer.need)]


class RunningGrants:
    """The grants of one running sandbox. `plan_again` blocks, and raises McpdError or OSError."""

    def __init__(
        self,
        name: str,
        sandbox: RunningSandbox,
        questions: FileQuestions,
        granted: Sequence[Offer],
        plan_again: Callable[[Sequence[AskedGrant]], tuple[SandboxPlan, SystemPaths]],
        redact: Callable[[str], str],
        note: Callable[[str], None],
    ) -> None:
        self.plan = sandbox.request.plan
        self.user_home = sandbox.request.system.paths.user
        self._name = name
        self._sandbox = sandbox
        self._system = sandbox.request.system
        self._questions = questions
        self._granted = list(granted)
        self._plan_again = plan_again
        self._redact = redact
        self._note = note
        self._rules = self.plan.spec.file_rules
        self._one_change = trio.Lock()

    @property
    def _offers(self) -> Offers:
        return Offers(self._name, self.plan, self._system)

    async def ask_for_operation(self, held: FileRefusal) -> bool:
        """Return whether the sandbox has got what the held operation lacked."""
        is_in_call = self._questions.has_open_call()
        find = partial(
            self._offers.for_operation, held.operation, Path(held.path), is_in_call=is_in_call
        )
        offers = await trio.to_thread.run_sync(find, abandon_on_cancel=True)
        for offer in offers:
            if not await self._obtain(offer, self._questions.ask_for_grant):
                return False
        return bool(offers)

    async def ask_for_arguments(
        self, paths: Iterable[Path], writes: bool, ask: AskForGrant
    ) -> None:
        """Ask for what the paths in a call need, before the call is sent."""
        for path in paths:
            find = partial(self._offers.for_argument, path, writes=writes)
            offer = await trio.to_thread.run_sync(find, abandon_on_cancel=True)
            if offer:
                await self._obtain(offer, ask)

    async def _obtain(self, offer: Offer, ask: AskForGrant) -> bool:
        subject = offer.need.subject
        if self._redact(subject) != subject:  # A server can put a secret into a file's name.
            return False
        if not await ask(offer.need):
            return False
        async with self._one_change:
            # If a call is cancelled here, the plan and the sandbox must still agree.
            with trio.CancelScope(shield=True):
                is_granted = offer in self._granted or await self._widen(offer)
        return is_granted

    async def _widen(self, offer: Offer) -> bool:
        granted = [*self._granted, offer]
        asked = [each.grant for each in granted]
        try:
            plan, system = await trio.to_thread.run_sync(self._plan_again, asked)
        except (McpdError, OSError) as error:
            self._note(f"it did not get {offer.need.subject}: {error}")
            return False
        assert self._rules
        rules = widened_rules(self._rules, plan)
        try:
            await self._sandbox.widen(rules, plan.writable)
        except (SandboxError, OSError) as error:
            self._note(f"{offer.need.subject}: {error}")
            self._questions.on_restart_needed(granted)
            return False
        self._granted = granted
        self._rules = rules
        self._system = system
        self.plan = plan
        self._note(f"it may now {offer.need.kind} {offer.need.subject}")
        self._questions.on_widened(plan)
        return True
