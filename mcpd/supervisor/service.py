"""Runs the instances of one unit in one workspace, and decides what follows when one ends.

A user is anything that needs a server; usually it is a client's connection. The service compares
what is wanted (`_wanted`) with what exists (`runs`), and the state machine in `machine.py` says
whether anything may start. No method starts an instance directly. Each records its change and
calls `_reconcile`, so the order of events does not matter.

1. Only `Service` changes its state, and only through `machine.step`. Others send it a `signal`.
2. The service owns its instances. One task, `_supervise`, runs an instance's transport, handshake
   and timers. The instance stays in `runs` until all of those have ended.
3. Every instance ends through `Instance.close`. `_on_exit` then judges the reason: it is the one
   place that reports a crash or an outage to the state machine.
4. A user stays wanted until it leaves, so it gets a new instance after a crash. A failure that
   only a person can correct is not tried again until the next `acquire`.
5. A user has at most one instance, and is in `serving` only while that instance is ready. A private
   instance has at most one user, and ends when that user leaves.
6. A shared server may lock a store, so its replacement starts only after it has gone.
"""

import math
import random
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Generic, Protocol, TypeVar

import structlog
import trio

from mcpd.base.errors import McpdError
from mcpd.config.unit import Unit
from mcpd.protocol.revisions import Era
from mcpd.supervisor import machine, sharing, timers
from mcpd.supervisor.handshake import HandshakeError, perform_handshake
from mcpd.supervisor.instance import ExitReason, FailureKind, Instance, MessageHandler
from mcpd.supervisor.machine import Signal
from mcpd.supervisor.pending import NoReplyError
from mcpd.supervisor.sharing import NEUTRAL, Handshake
from mcpd.supervisor.unit_log import UnitLog

MAX_INSTANCES = 256
LINGER = 300  # A shared instance runs for this many seconds after its last client has left.

log = structlog.get_logger()


class InstanceHandler(MessageHandler, Protocol):
    """The router's side of an instance."""

    async def prepare(self) -> None:
        """This runs between the handshake and the first call. It may raise NoReplyError."""

    def on_ready(self) -> None: ...
    def on_end(self) -> None: ...


User = TypeVar("User", bound=Hashable)
HandlerT = TypeVar("HandlerT", bound=InstanceHandler)


class UnavailableError(McpdError):
    """No instance can serve the user. A model reads the cause and the fix, as whole sentences."""

    def __str__(self) -> str:
        return f"{self.cause} {self.fix}" if self.fix else self.cause


@dataclass(eq=False)
class SupervisedInstance(Generic[User, HandlerT]):
    """An instance, with its users and what the service knows about it."""

    instance: Instance
    handshake: Handshake
    private: bool
    users: list[User] = field(default_factory=list)
    failed_to_start: bool = False
    is_probing: bool = False  # The server is being asked whether it speaks the modern era.
    idle: trio.CancelScope = field(default_factory=trio.CancelScope)  # It expires when unused.
    handler: HandlerT = field(init=False)

    @property
    def ready(self) -> bool:
        return self.instance.is_ready


class Service(Generic[User, HandlerT]):
    """Keeps an instance for every user that has acquired one and has not left."""

    def __init__(
        self,
        name: str,
        unit: Unit,
        unit_log: UnitLog,
        transport: Callable[[Instance], Awaitable[None]],
        make_handler: Callable[[SupervisedInstance[User, HandlerT]], HandlerT],
        nursery: trio.Nursery,
        project_of: Callable[[User], Path | None] = lambda user: None,
    ) -> None:
        self.name = name
        self.unit = unit
        self._state: machine.State = machine.Startable()
        self.speaks: dict[Era, bool] = {}  # An era is missing until it has been tried.
        self.last_failure: ExitReason | None = None
        self.runs: list[SupervisedInstance[User, HandlerT]] = []
        self.serving: dict[User, HandlerT] = {}  # These users' instances are ready.
        self.on_quarantine: Callable[[machine.Quarantined], None] = lambda state: None
        self._wanted: dict[User, Handshake] = {}
        self._keep_warm = False
        self._changed = trio.lowlevel.ParkingLot()
        self._unit_log = unit_log
        self._transport = transport
        self._make_handler = make_handler
        self._nursery = nursery
        self._project_of = project_of
        self._warm_project: Path | None = None

    @property
    def state(self) -> machine.State:
        return self._state

    def restore_quarantine(self, stored: machine.Quarantined) -> None:
        """Begin in a quarantine that is already stored and logged. Call this before any start."""
        self._state = machine.step(self.unit.restart, self._state, stored, trio.current_time())

    async def acquire(
        self, user: User, handshake: Handshake, *, is_urgent: bool = False
    ) -> HandlerT:
        """Wait through any backoff and start. Raises UnavailableError as soon as one start fails.

        An urgent user skips the backoff after an outage, since only a try shows that it is over.
        """
        self._wanted[user] = handshake
        self._reconcile()
        while user not in self.serving or self._is_ending(user):
            self._raise_if_stopped_or_quarantined()
            run = self._run_of(user)
            is_in_outage = isinstance(self._state, machine.Backoff) and self._state.outages
            if is_in_outage and is_urgent and run is None:
                self.signal(Signal.START)
                continue
            if user not in self._wanted:
                raise UnavailableError("its client has gone.")
            if run is None and self._is_full():
                del self._wanted[user]
                fix = 'Close some clients, or set share = "all" if the server is safe to share.'
                raise UnavailableError(f"{MAX_INSTANCES} instances of it are running already.", fix)
            await self._changed.park()
            if run and run.failed_to_start and run.instance.exit_reason:
                raise self._failed_start(run.instance, run.instance.exit_reason)
        return self.serving[user]

    def _raise_if_stopped_or_quarantined(self) -> None:
        match self._state:
            case machine.Quarantined(reason):
                fix = f"Read `mcpd logs {self.name}`, then run `mcpd release {self.name}`."
                raise UnavailableError(f"it is quarantined because {reason}.", fix)
            case machine.Stopped():
                raise UnavailableError("it is stopped.", f"Run `mcpd start {self.name}`.")

    def _is_full(self) -> bool:
        open_runs = [run for run in self.runs if not run.instance.exit_reason]
        return len(open_runs) >= MAX_INSTANCES

    def _failed_start(self, instance: Instance, reason: ExitReason) -> UnavailableError:
        sentences = [f"it did not start: {reason.cause}."]
        if reason.stderr:  # It has served no client yet, so its output is not private.
            sentences.append(f"It last printed: {' | '.join(reason.stderr)}.")
        sentences += map(str, instance.refused_since(-math.inf))
        return UnavailableError(" ".join(sentences), f"See `mcpd logs {self.name}`.")

    def leave(self, user: User, linger: float = LINGER) -> None:
        """Forget a user. If it was a shared instance's last, that ends in `linger` seconds."""
        self._wanted.pop(user, None)
        self.serving.pop(user, None)
        run = self._run_of(user)
        if run:
            run.users.remove(user)
            if not run.users and run.private:
                run.instance.close(FailureKind.NONE, "its client has gone")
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

    def keep_warm(self, project: Path | None = None) -> None:
        """Keep an instance running even with no user. If it is private, the next user gets it."""
        self._keep_warm = True
        self._warm_project = project
        for run in self.runs:
            run.idle.deadline = math.inf
        self._reconcile()

    async def settled(self) -> None:
        """Wait until no instance is starting or stopping."""
        while any(not run.ready or run.instance.exit_reason for run in self.runs):
            await self._changed.park()

    def _is_ending(self, user: User) -> bool:
        run = self._run_of(user)
        return run is not None and run.instance.exit_reason is not None

    def _run_of(self, user: User) -> SupervisedInstance[User, HandlerT] | None:
        return next((run for run in self.runs if user in run.users), None)

    def _step(self, event: machine.Event) -> None:
        before = self._state
        self._state = machine.step(self.unit.restart, before, event, trio.current_time())
        match self._state:
            case state if state == before:
                pass
            case machine.Backoff(until=until):
                self._unit_log.write("mcpd", f"restarting in {until - trio.current_time():.1f} s")
                self._unit_log.statistics.restarts += 1
                self._nursery.start_soon(self._tick_at, until)
            case machine.Quarantined(reason) as state:
                self.on_quarantine(state)
                self._unit_log.write("mcpd", f"quarantined until `mcpd release {self.name}`")
                self._unit_log.record("state", "quarantined", reason)
                log.error("quarantined", unit=self.name, reason=reason)
                self.close_all("it was quarantined", is_urgent=True)
            case machine.Stopped():
                self.close_all("it was stopped")

    def close_all(self, cause: str, *, is_urgent: bool = False) -> None:
        for run in self.runs:
            run.instance.close(FailureKind.NONE, cause, is_urgent=is_urgent)

    async def _tick_at(self, time: float) -> None:
        await trio.sleep_until(time)
        self.signal(Signal.TICK)

    def _reconcile(self) -> None:
        """Wake all who wait, and give each user an instance if the state allows a start."""
        self._changed.unpark_all()
        if not isinstance(self._state, machine.Startable):
            return
        placed = {user for run in self.runs for user in run.users}
        for user, wanted in self._wanted.items():
            if user in placed:
                continue
            run = self._place(wanted, self._project_of(user))
            if run is None:
                continue
            run.users.append(user)
            run.idle.deadline = math.inf
            if run.ready:
                self.serving[user] = run.handler
                run.handler.on_ready()
        if self._keep_warm and not self.runs:
            self._start(NEUTRAL, self._warm_project)

    def joinable(
        self, wanted: Handshake, project: Path | None
    ) -> SupervisedInstance[User, HandlerT] | None:
        """Return an instance, ready or not, that one more client could use."""
        era = sharing.settle(self.unit, self.speaks, wanted).era
        for run in self.runs:
            if run.private and self.unit.starts_in_project and run.instance.project != project:
                continue
            has_room = not (run.private and run.users) and not run.instance.exit_reason
            if has_room and (run.handshake.era is era or not run.private):
                return run
        return None

    def _place(
        self, wanted: Handshake, project: Path | None
    ) -> SupervisedInstance[User, HandlerT] | None:
        """Find or start an instance for one more user. Return None if the user must wait."""
        joinable = self.joinable(wanted, project)
        if joinable:
            return joinable
        era = sharing.settle(self.unit, self.speaks, wanted).era
        for run in self.runs:
            # Until a server has answered, its era is unknown, and one probe is enough.
            if not run.ready and era not in self.speaks:
                return None
            if run.instance.exit_reason and not run.private:  # See rule 6.
                return None
        return self._start(wanted, project) if len(self.runs) < MAX_INSTANCES else None

    def _start(self, wanted: Handshake, project: Path | None) -> SupervisedInstance[User, HandlerT]:
        handshake = sharing.settle(self.unit, self.speaks, wanted)
        instance = Instance(self.unit.limits, self._unit_log)
        run = SupervisedInstance[User, HandlerT](instance, handshake, sharing.is_private(self.unit))
        if run.private:
            instance.project = project
        run.handler = self._make_handler(run)
        instance.listener = run.handler
        self.runs.append(run)
        self._nursery.start_soon(self._supervise, run, wanted)
        return run

    async def _supervise(self, run: SupervisedInstance[User, HandlerT], wanted: Handshake) -> None:
        instance = run.instance
        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._transport, instance)
                async with trio.open_nursery() as lifetime:
                    lifetime.start_soon(self._serve, run, wanted)
                    lifetime.start_soon(timers.enforce_deadlines, instance)
                    lifetime.start_soon(timers.watch_for_hangs, instance)
                    await instance.closed.wait()
                    lifetime.cancel_scope.cancel()
                self._on_exit(run)
        except Exception:
            log.exception("bug while running a server", unit=self.name)
            if run.instance.exit_reason is None or run.users:
                instance.close(FailureKind.SERVER, "mcpd hit a bug while running it")
                self._on_exit(run)
        self.runs.remove(run)
        self._reconcile()

    async def _serve(self, run: SupervisedInstance[User, HandlerT], wanted: Handshake) -> None:
        """Take an instance through its handshake and its use, and close it when it is idle."""
        instance = run.instance
        await instance.connected.wait()
        timeout = self.unit.limits.start_timeout
        try:
            with trio.fail_after(timeout) as scope, instance.timed(scope):
                await self._perform_handshake(run, wanted)
                await run.handler.prepare()
        except NoReplyError as error:
            instance.close(instance.silence_kind, str(error))
        except HandshakeError as error:
            run.is_probing = False
            instance.close(instance.silence_kind, str(error))
        except trio.TooSlowError:
            run.is_probing = False
            cause = f"it was not ready within start_timeout ({timeout:g} s)"
            instance.close(instance.silence_kind, cause)
        if instance.exit_reason:
            return
        self._on_ready(run)
        while run.users or not run.idle.cancelled_caught:
            if run.idle.cancelled_caught:  # A user came just as the time ran out.
                run.idle = trio.CancelScope()
            with run.idle:
                await trio.sleep_forever()
        instance.close(FailureKind.NONE, "no client uses it")

    async def _perform_handshake(
        self, run: SupervisedInstance[User, HandlerT], wanted: Handshake
    ) -> None:
        tried = run.handshake.era
        fall_back = self.unit.protocol == "auto"
        capabilities = sharing.in_era(self.unit, Era.LEGACY, wanted).capabilities
        run.is_probing = fall_back and tried is Era.MODERN and tried not in self.speaks
        info = await perform_handshake(run.instance, tried, capabilities, fall_back=fall_back)
        run.is_probing = False
        run.instance.set_server_info(info)
        spoken = Era.of(info.revision)
        if spoken is not tried:
            self.speaks[tried] = False
        self.speaks[spoken] = True
        run.handshake = sharing.in_era(self.unit, spoken, wanted)

    def _on_ready(self, run: SupervisedInstance[User, HandlerT]) -> None:
        instance = run.instance
        if instance.address:
            event = f"connected to {instance.address}"
        else:
            event = f"started as pid {instance.pid}"
        instance.note(f"{event}, speaking {instance.server_info.revision}")
        self._unit_log.record("state", "started", f"instance {instance.serial}")
        instance.is_ready = True
        self.last_failure = None
        self.serving |= dict.fromkeys(run.users, run.handler)
        run.handler.on_ready()
        self._reconcile()

    def _on_exit(self, run: SupervisedInstance[User, HandlerT]) -> None:
        instance = run.instance
        reason = instance.exit_reason
        assert reason
        users = run.users
        run.users = []
        for user in users:
            self.serving.pop(user, None)
        instance.note(f"ended: {reason.cause}")
        outcome = "ended" if reason.kind is FailureKind.NONE else "failed"
        self._unit_log.record("state", outcome, f"instance {instance.serial}: {reason.cause}")
        run.handler.on_end()
        if reason.kind is FailureKind.SERVER and run.is_probing:
            instance.note("it may have died of the probe; starting it as a legacy server")
            self.speaks[Era.MODERN] = False
        elif reason.kind is not FailureKind.NONE:
            run.failed_to_start = reason.kind is FailureKind.SIGN_IN or not run.ready
            self._on_failure(reason, users)
        self._reconcile()

    def _on_failure(self, reason: ExitReason, users: list[User]) -> None:
        log.warning("failed", unit=self.name, reason=reason.cause)
        self.last_failure = reason
        # Status shows old incidents, so it would go on asking for a sign-in that is done.
        if reason.kind is not FailureKind.SIGN_IN:
            self._unit_log.incident(reason.cause)
        if reason.kind is FailureKind.SERVER:
            self._step(machine.Crashed(reason.cause, reason.stderr, random.random()))
        elif reason.kind is FailureKind.OUTAGE:
            self._step(machine.Lost(reason.cause, random.random()))
        else:  # Another try cannot help now, so it is left to the next call.
            self._keep_warm = False
            for user in users:
                self._wanted.pop(user, None)
