"""One unit in one workspace: which instances run, for whom, and what happens when one ends."""

import math
import random
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass, field
from typing import Generic, Protocol, TypeVar

import structlog
import trio

from mcpd.config.unit import Unit
from mcpd.protocol.revisions import Era
from mcpd.supervisor import machine, sharing, timers
from mcpd.supervisor.handshake import HandshakeError, greet
from mcpd.supervisor.instance import ExitReason, FailureKind, Instance, MessageHandler
from mcpd.supervisor.machine import Signal
from mcpd.supervisor.pending import NoReplyError
from mcpd.supervisor.sharing import NEUTRAL, Handshake
from mcpd.supervisor.unit_log import UnitLog

MAX_INSTANCES = 256
LINGER = 300  # seconds that a shared instance outlives its last host

log = structlog.get_logger()


class InstanceHandler(MessageHandler, Protocol):
    """The router's side of an instance."""

    async def prepare(self) -> None:
        """Runs between the opening and the first call. Raises HandshakeError or NoReplyError."""

    def on_ready(self) -> None: ...
    def on_end(self) -> None: ...


User = TypeVar("User", bound=Hashable)
A = TypeVar("A", bound=InstanceHandler)


class UnavailableError(Exception):
    """No instance can be had. The argument gives the cause and what the user can do."""


@dataclass(eq=False)
class SupervisedInstance(Generic[User, A]):
    """An instance, and who it is for."""

    instance: Instance
    handshake: Handshake
    private: bool
    users: list[User] = field(default_factory=list)
    failed: bool = False  # to start
    probing: bool = False
    idle: trio.CancelScope = field(default_factory=trio.CancelScope)  # expires when unused
    handler: A = field(init=False)

    @property
    def ready(self) -> bool:
        return self.instance.is_ready


class Service(Generic[User, A]):
    """Keeps an instance for every user that has acquired one and not left.

    Every change ends in `_reconcile`, which starts what is wanted if the state machine allows.
    """

    def __init__(
        self,
        name: str,
        unit: Unit,
        unit_log: UnitLog,
        transport: Callable[[Instance], Awaitable[None]],
        attend: Callable[[SupervisedInstance[User, A]], A],
        nursery: trio.Nursery,
    ) -> None:
        self.name = name
        self.unit = unit
        self._state: machine.State = machine.Startable()
        self.speaks: dict[Era, bool] = {}
        self.last_failure: ExitReason | None = None
        self.runs: list[SupervisedInstance[User, A]] = []
        self.serving: dict[User, A] = {}  # the users whose instance is ready
        self.on_quarantine: Callable[[machine.Quarantined], None] = lambda state: None
        self._wanted: dict[User, Handshake] = {}
        self._keep_warm = False
        self._changed = trio.lowlevel.ParkingLot()
        self._journal = unit_log
        self._transport = transport
        self._attend = attend
        self._nursery = nursery

    @property
    def state(self) -> machine.State:
        return self._state

    def restore_quarantine(self, stored: machine.Quarantined) -> None:
        """Begin in a quarantine that is already stored and logged. Call this before any start."""
        self._state = machine.step(self.unit.restart, self._state, stored, trio.current_time())

    async def acquire(self, user: User, handshake: Handshake, *, is_urgent: bool = False) -> A:
        """Wait out any backoff and start. Raises UnavailableError, as soon as one start fails.

        Only trying tells whether an outage is over, so an urgent user does not wait that out.
        """
        self._wanted[user] = handshake
        self._reconcile()
        while user not in self.serving or self._is_ending(user):
            match self._state:
                case machine.Quarantined(reason):
                    fix = f"Read `mcpd logs {self.name}`, then run `mcpd release {self.name}`."
                    raise UnavailableError(f"it is quarantined because {reason}. {fix}")
                case machine.Stopped():
                    raise UnavailableError(f"it is stopped. Run `mcpd start {self.name}`.")
                case machine.Backoff(outages=[_, *_]) if is_urgent and not self._run_of(user):
                    self.signal(Signal.START)
                    continue
            if user not in self._wanted:
                raise UnavailableError("its host has gone.")
            run = self._run_of(user)
            if (
                run is None
                and sum(not each.instance.exit_reason for each in self.runs) >= MAX_INSTANCES
            ):
                del self._wanted[user]
                fix = 'Close some hosts, or set share = "all" if the server is safe to share.'
                raise UnavailableError(
                    f"{MAX_INSTANCES} instances of it are running already. {fix}"
                )
            await self._changed.park()
            if run and run.failed and run.instance.exit_reason:
                raise UnavailableError(
                    self._explain_failed_start(run.instance, run.instance.exit_reason)
                )
        return self.serving[user]

    def _explain_failed_start(self, instance: Instance, exit_reason: ExitReason) -> str:
        # It has served no host yet, so what it printed is nobody's secret.
        said = f" Its last words: {' | '.join(exit_reason.stderr)}." if exit_reason.stderr else ""
        said += "".join(f" {hint}" for hint in instance.refused_since(-math.inf))
        return f"it did not start: {exit_reason.cause}.{said} See `mcpd logs {self.name}`."

    def leave(self, user: User, linger: float = LINGER) -> None:
        self._wanted.pop(user, None)
        self.serving.pop(user, None)
        if run := self._run_of(user):
            run.users.remove(user)
            if not run.users and run.private:
                run.instance.close(FailureKind.NOBODY, "its host has gone")
            elif not run.users and not self._keep_warm:
                run.idle.deadline = trio.current_time() + linger
        self._reconcile()

    def signal(self, signal: Signal) -> None:
        self._step(signal)
        if signal is Signal.RELEASE:
            self.speaks.clear()
            self.last_failure = None
        elif signal is Signal.STOP:
            self._keep_warm = False
        self._reconcile()

    def quarantine(self, state: machine.Quarantined) -> None:
        self._step(state)
        self._reconcile()

    def keep_warm(self) -> None:
        """Have an instance running even with no user. If it is private, the next user gets it."""
        self._keep_warm = True
        for run in self.runs:
            run.idle.deadline = float("inf")
        self._reconcile()

    async def settled(self) -> None:
        """Wait until no instance is starting or stopping."""
        while any(not run.ready or run.instance.exit_reason for run in self.runs):
            await self._changed.park()

    def _is_ending(self, user: User) -> bool:
        run = self._run_of(user)
        return run is not None and run.instance.exit_reason is not None

    def _run_of(self, user: User) -> SupervisedInstance[User, A] | None:
        return next((run for run in self.runs if user in run.users), None)

    def _step(self, event: machine.Event) -> None:
        before = self._state
        self._state = machine.step(self.unit.restart, before, event, trio.current_time())
        match self._state:
            case state if state == before:
                pass
            case machine.Backoff(until=until):
                self._journal.write("mcpd", f"restarting in {until - trio.current_time():.1f} s")
                self._journal.statistics.restarts += 1
                self._nursery.start_soon(self._tick_at, until)
            case machine.Quarantined(reason) as state:
                self.on_quarantine(state)
                self._journal.write("mcpd", f"quarantined until `mcpd release {self.name}`")
                self._journal.record("state", "quarantined", reason)
                log.error("quarantined", unit=self.name, reason=reason)
                self.close_all("it was quarantined", is_urgent=True)
            case machine.Stopped():
                self.close_all("it was stopped")

    def close_all(self, cause: str, *, is_urgent: bool = False) -> None:
        for run in self.runs:
            run.instance.close(FailureKind.NOBODY, cause, is_urgent=is_urgent)

    async def _tick_at(self, time: float) -> None:
        await trio.sleep_until(time)
        self.signal(Signal.TICK)

    def _reconcile(self) -> None:
        self._changed.unpark_all()
        if not isinstance(self._state, machine.Startable):
            return
        placed = {user for run in self.runs for user in run.users}
        for user, wanted in self._wanted.items():
            if user not in placed and (run := self._place(wanted)):
                run.users.append(user)
                run.idle.deadline = float("inf")
                if run.ready:
                    self.serving[user] = run.handler
                    run.handler.on_ready()
        if self._keep_warm and not self.runs:
            self._start(NEUTRAL)

    def joinable(self, wanted: Handshake) -> SupervisedInstance[User, A] | None:
        """An instance, ready or not, that one more host could use."""
        era = sharing.settle(self.unit, self.speaks, wanted).era
        for run in self.runs:
            has_room = not (run.private and run.users) and not run.instance.exit_reason
            if has_room and (run.handshake.era is era or not run.private):
                return run
        return None

    def _place(self, wanted: Handshake) -> SupervisedInstance[User, A] | None:
        """An instance for one more user, or None if that must wait for the next change."""
        if run := self.joinable(wanted):
            return run
        era = sharing.settle(self.unit, self.speaks, wanted).era
        for run in self.runs:
            # Until a server has answered, its era is unknown, and one probe is enough.
            if not run.ready and era not in self.speaks:
                return None
            # A shared server may own a store, so its successor waits until it has gone.
            if run.instance.exit_reason and not run.private:
                return None
        return self._start(wanted) if len(self.runs) < MAX_INSTANCES else None

    def _start(self, wanted: Handshake) -> SupervisedInstance[User, A]:
        handshake = sharing.settle(self.unit, self.speaks, wanted)
        instance = Instance(self.unit.limits, self._journal)
        run = SupervisedInstance[User, A](instance, handshake, sharing.is_private(self.unit))
        instance.listener = run.handler = self._attend(run)
        self.runs.append(run)
        self._nursery.start_soon(self._supervise, run, wanted)
        return run

    async def _supervise(self, run: SupervisedInstance[User, A], wanted: Handshake) -> None:
        instance = run.instance
        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._transport, instance)
                async with trio.open_nursery() as lifetime:
                    lifetime.start_soon(self._live, run, wanted)
                    lifetime.start_soon(timers.enforce_deadlines, instance)
                    lifetime.start_soon(timers.watch_for_hangs, instance)
                    await instance.closed.wait()
                    lifetime.cancel_scope.cancel()
                self._ended(run)
        except Exception:
            log.exception("bug while running a server", unit=self.name)
            if run.instance.exit_reason is None or run.users:
                instance.close(FailureKind.SERVER, "mcpd hit a bug while running it")
                self._ended(run)
        self.runs.remove(run)
        self._reconcile()

    async def _live(self, run: SupervisedInstance[User, A], wanted: Handshake) -> None:
        instance = run.instance
        await instance.connected.wait()
        timeout = self.unit.limits.start_timeout
        try:
            with trio.fail_after(timeout):
                await self._open(run, wanted)
        except NoReplyError as error:
            instance.close(instance.silence_kind, str(error))
        except (HandshakeError, trio.TooSlowError) as error:
            run.probing = False
            late = f"it was not ready within start_timeout ({timeout:g} s)"
            cause = str(error) if isinstance(error, HandshakeError) else late
            instance.close(instance.silence_kind, cause)
        if instance.exit_reason:
            return
        how = (
            f"connected to {instance.address}"
            if instance.address
            else f"started as pid {instance.pid}"
        )
        instance.note(f"{how}, speaking {instance.server_info.revision}")
        self._journal.record("state", "started", f"instance {instance.serial}")
        instance.is_ready = True
        self.last_failure = None
        self.serving |= dict.fromkeys(run.users, run.handler)
        run.handler.on_ready()
        self._reconcile()
        while run.users or not run.idle.cancelled_caught:
            if run.idle.cancelled_caught:  # a user came just as the time ran out
                run.idle = trio.CancelScope()
            with run.idle:
                await trio.sleep_forever()
        instance.close(FailureKind.NOBODY, "no host uses it")

    async def _open(self, run: SupervisedInstance[User, A], wanted: Handshake) -> None:
        era, fall_back = run.handshake.era, self.unit.protocol == "auto"
        capabilities = sharing.in_era(self.unit, Era.LEGACY, wanted).capabilities
        run.probing = fall_back and era is Era.MODERN and era not in self.speaks
        run.instance.set_server_info(
            await greet(run.instance, era, capabilities, fall_back=fall_back)
        )
        run.probing = False
        self._opened_in(run, Era.of(run.instance.server_info.revision), wanted)
        await run.handler.prepare()

    def _opened_in(self, run: SupervisedInstance[User, A], era: Era, wanted: Handshake) -> None:
        self.speaks |= {run.handshake.era: False, era: True}
        run.handshake = sharing.in_era(self.unit, era, wanted)

    def _ended(self, run: SupervisedInstance[User, A]) -> None:
        exit_reason = run.instance.exit_reason
        assert exit_reason
        for user in run.users:
            self.serving.pop(user, None)
        users, run.users = run.users, []
        run.instance.note(f"ended: {exit_reason.cause}")
        verdict = "ended" if exit_reason.kind is FailureKind.NOBODY else "failed"
        self._journal.record(
            "state", verdict, f"instance {run.instance.serial}: {exit_reason.cause}"
        )
        run.handler.on_end()
        if exit_reason.kind is FailureKind.SERVER and run.probing:
            run.instance.note("it may have died of the probe; starting it as a legacy server")
            self.speaks[Era.MODERN] = False
        elif exit_reason.kind is not FailureKind.NOBODY:
            log.warning("failed", unit=self.name, reason=exit_reason.cause)
            is_signed_out = exit_reason.kind is FailureKind.SIGN_IN
            if not is_signed_out:  # or status would still ask for a sign-in after one
                self._journal.incident(exit_reason.cause)
            run.failed = is_signed_out or not run.ready
            self.last_failure = exit_reason
            if exit_reason.kind is FailureKind.SERVER:
                self._step(machine.Crashed(exit_reason.cause, exit_reason.stderr, random.random()))
            elif exit_reason.kind is FailureKind.OUTAGE:
                self._step(machine.Lost(exit_reason.cause, random.random()))
            else:  # trying again cannot help, so that is left to the next call
                self._keep_warm = False
                for user in users:
                    self._wanted.pop(user, None)
        self._reconcile()
