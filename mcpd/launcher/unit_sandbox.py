"""A unit's sandbox, with its package, secrets, home and grants. Servers and shells both use it."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import AsyncIterator, Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import trio

from mcpd.audit.records import Recorder
from mcpd.base.errors import McpdError
from mcpd.base.text import inert
from mcpd.config.unit import Unit
from mcpd.confine.grants import AskedGrant
from mcpd.confine.offers import Offer
from mcpd.confine.plan import SandboxPlan, plan
from mcpd.confine.proxies import user_network
from mcpd.confine.system import SystemPaths
from mcpd.confine.writers import remember_granted
from mcpd.launcher import file_hints
from mcpd.launcher.disk_watch import Storage
from mcpd.launcher.file_questions import FileQuestions, RunningGrants
from mcpd.launcher.first_install import ensure_package
from mcpd.launcher.hints import Hint
from mcpd.launcher.homes import open_home
from mcpd.launcher.host_questions import HostQuestions
from mcpd.launcher.launch import (
    LaunchContext,
    LaunchError,
    LaunchRequest,
    RunningSandbox,
    Streams,
    run_sandbox,
)
from mcpd.launcher.mount_points import make_mount_points
from mcpd.launcher.network import SandboxNetwork
from mcpd.launcher.shared_temp import open_shared_temp, with_shared_temp
from mcpd.policy.redaction import Redactor
from mcpd.secrets.provision import InstanceSecrets
from mcpd_sandbox.broker.client import FileRefusal, warm_up
from mcpd_sandbox.broker.rules import Reason
from mcpd_sandbox.egress.rules import HostRule, Target
from mcpd_sandbox.errors import SandboxError
from mcpd_sandbox.spec import Spec

if TYPE_CHECKING:
    from mcpd_sandbox.egress.gateway import BlockedAttempt

# These concern a path that the server can see, so a hint tells the model nothing that is hidden.
_EVIDENT = Reason.PROTECTED, Reason.KEY, Reason.SOCKET


class UnitSandbox:
    """One run of a unit's command. Secrets are removed from all that it notes or records."""

    def __init__(
        self,
        name: str,
        unit: Unit,
        host_rules: Sequence[HostRule],
        workspace: Path | None,
        context: LaunchContext,
        note: Callable[[str], None],
        on_refusal: Callable[[BlockedAttempt], None],
        on_file_hint: Callable[[Hint], None],
        record: Recorder = lambda topic, outcome, detail: None,
        *,
        project: Path | None = None,
        file_questions: FileQuestions | None = None,
        host_questions: HostQuestions | None = None,
    ) -> None:
        self.redactor = Redactor(context.secrets)
        self.grants: RunningGrants | None = None  # Only a sandbox that can be widened has this.
        self._name = name
        self._unit = unit
        self._host_rules = host_rules
        self._workspace = workspace
        self._project = project
        self._file_questions = file_questions
        self._host_questions = host_questions
        self._first_grants: list[Offer] = []
        self._request: LaunchRequest  # `running` sets these.
        self._make_plan: Callable[[SystemPaths, Sequence[AskedGrant]], SandboxPlan]
        self._context = context
        self._note: Callable[[str], None] = lambda text: note(self.redactor.text(text))
        self._on_refusal = on_refusal
        self._on_file_hint = on_file_hint
        self._record = record
        self._provision = InstanceSecrets(name, unit, self.redactor, self._note, record)

    @contextlib.asynccontextmanager
    async def running(
        self, streams: Streams, alter: Callable[[Spec], Spec] = lambda spec: spec
    ) -> AsyncIterator[RunningSandbox]:
        """Run the unit's command until the block ends. Raises LaunchError."""
        async with contextlib.AsyncExitStack() as cleanup:
            try:
                request = await self._prepare(streams, alter, cleanup)
            except (McpdError, SandboxError, OSError, trio.TooSlowError) as error:
                raise LaunchError.from_error(error) from error
            self._request = request
            async with run_sandbox(self._context, request) as sandbox:
                if self._file_questions and request.plan.spec.file_rules:
                    self.grants = RunningGrants(
                        self._name,
                        sandbox,
                        self._file_questions,
                        self._first_grants,
                        self._plan_again,
                        self.redactor.text,
                        self._note,
                    )
                self._provision.keep_fresh(sandbox.nursery, request.system)
                yield sandbox

    async def _prepare(
        self, streams: Streams, alter: Callable[[Spec], Spec], cleanup: contextlib.AsyncExitStack
    ) -> LaunchRequest:
        unit = self._unit
        warm_up()
        system = await trio.to_thread.run_sync(self._context.read_system, abandon_on_cancel=True)
        await ensure_package(unit, system, self._context, self._note)
        secrets = await self._provision.fetch_all(system)
        cleanup.callback(self._provision.close)
        network = SandboxNetwork(
            self._host_rules,
            user_network(system.network),
            list(self._provision.credentials.values()),
            closed_ports=self._context.closed_ports,
            on_refusal=self._report_refusal,
            on_connection=self._report_connection,
            note=self._note,
            questions=self._host_questions,
        )
        home = await cleanup.enter_async_context(
            open_home(system.paths, self._name, unit, self._workspace)
        )
        temporary = await cleanup.enter_async_context(open_shared_temp(unit))

        questions = self._file_questions
        if questions:
            self._first_grants = await questions.still_granted()

        def make_plan(system: SystemPaths, asked: Sequence[AskedGrant]) -> SandboxPlan:
            bundle = network.trust_bundle()
            planned = plan(
                unit,
                system,
                self._workspace,
                home,
                secrets,
                bundle,
                project=self._project,
                asked=asked,
            )
            if planned.writable:
                remember_granted(system.paths, planned.writable)
            make_mount_points(home, planned.home_entries)
            return planned

        self._make_plan = make_plan
        asked = [offer.grant for offer in self._first_grants]
        # The timeout starts only here: an install has its own, and a secret may wait for a person.
        deadline = trio.current_time() + unit.limits.start_timeout
        with trio.fail_at(deadline):
            planned = await trio.to_thread.run_sync(
                make_plan, system, asked, abandon_on_cancel=True
            )
        return LaunchRequest(
            name=self._name,
            plan=dataclasses.replace(
                planned, spec=alter(with_shared_temp(planned.spec, temporary))
            ),
            system=system,
            limits=unit.limits,
            storage=Storage(home, planned.writable, temporary),
            network=network,
            streams=streams,
            deadline=deadline,
            at_gate=self._provision.deliver_files,
            on_file_refusal=self._report_file_refusal,
            on_held=self._on_held if questions else None,
        )

    def _plan_again(self, asked: Sequence[AskedGrant]) -> tuple[SandboxPlan, SystemPaths]:
        system = self._context.read_system()
        # An answer may have changed this unit's file, and it would then pass for another unit.
        others = {name: unit for name, unit in system.units.items() if name != self._name}
        system = dataclasses.replace(system, units=others)
        return self._make_plan(system, asked), system

    async def _on_held(self, held: FileRefusal) -> None:
        assert self.grants
        if held.operation == "dial":
            await self._request.network.before_dial(held.path)
        elif not await self.grants.ask_for_operation(held):
            self._report_file_refusal(held)

    def _report_file_refusal(self, refusal: FileRefusal) -> None:
        if refusal.operation == "dial":  # The network reports those that it refuses.
            return
        # A server can put a secret into a file's name.
        refusal = refusal._replace(path=self.redactor.text(inert(refusal.path)))
        planned = self.grants.plan if self.grants else self._request.plan
        is_in_call = self._file_questions is None or self._file_questions.has_open_call()
        hint = file_hints.hint_for(
            self._name, refusal, planned, self._request.system, is_in_call=is_in_call
        )
        if hint:
            detail = f"{refusal.operation} {refusal.path}: {refusal.reason.value}"
            self._record("file", "refused", detail)
            self._on_file_hint(hint._replace(is_for_model=refusal.reason in _EVIDENT))

    def _report_connection(self, target: Target) -> None:
        self._record("egress", "allowed", self.redactor.text(str(target)))

    def _report_refusal(self, refusal: BlockedAttempt) -> None:
        detail = str(refusal.target)
        if refusal.cause:
            detail += f": {refusal.cause}"
        self._record("egress", "refused", self.redactor.text(detail))
        if not refusal.is_routine:
            self._on_refusal(refusal)
