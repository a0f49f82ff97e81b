"""A unit in one workspace, as the router sees it: a catalogue, and instances on demand."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import trio

from mcpd.base.errors import Code
from mcpd.catalog.cache import CatalogCache
from mcpd.catalog.listing import Listing
from mcpd.config.unit import Unit
from mcpd.policy import trifecta
from mcpd.protocol.capabilities import deliverable
from mcpd.protocol.messages import Json
from mcpd.protocol.revisions import ClientInfo, Era
from mcpd.router import admission, tasks
from mcpd.router.background import Background
from mcpd.router.call import Call, not_sent
from mcpd.router.caller import Caller, View
from mcpd.router.screen import Screen
from mcpd.router.upstream import Upstream
from mcpd.supervisor import machine, sharing
from mcpd.supervisor.instance import FailureKind, Instance
from mcpd.supervisor.service import Service, UnavailableError
from mcpd.supervisor.sharing import NEUTRAL, Handshake
from mcpd.transports.interface import ServerTransport

if TYPE_CHECKING:
    from mcpd.router.entry import Entry

# Told of a backend, the capability whose list it announced as changed, and who that concerns.
OnChange = Callable[["Backend", str | None, list[Caller] | None], None]

CATALOGUE_PATIENCE = 4  # hosts give up on a first list after 5 s


class Obstacle(NamedTuple):
    """Why a unit cannot serve a client. The text says what the user can do about it."""

    code: Code
    text: str


class Backend:
    def __init__(
        self,
        entry: Entry,
        unit: Unit,
        workspace: Path | None,
        catalogue: CatalogCache,
        transport: ServerTransport,
        background: Background,
        on_change: OnChange,
    ) -> None:
        self.name = name = entry.name
        self.unit = unit
        self.role = trifecta.Role(name, trifecta.parts(unit))
        self.edition = object()  # stands for this backend without keeping it alive
        self.workspace = workspace
        self.catalogue = catalogue
        self.audit_log = (unit_log := entry.unit_log).audit_log
        self.screen = Screen(self, entry.pins)
        self.meter = entry.meter
        self.transport = transport
        self.predecessors: list[Backend] = []
        self.retired = trio.Event()
        self.spawn = background.spawn
        self.on_change = on_change
        self.service = Service[Caller, Upstream](
            name, unit, unit_log, self._carry, lambda run: Upstream(self, run), background.nursery
        )
        self.cache_loaded = trio.Event()  # until then the catalogue is empty, and nothing starts
        self.problem: Obstacle | None = None  # why it has no catalogue
        self.catalogue_due = 0.0
        self._entry = entry
        self._background = background
        self._attempt: trio.Event | None = None
        self._waiting: dict[Caller, list[Call]] = {}

    def on_cache_loaded(self) -> None:
        self.service.speaks = self.catalogue.speaks
        self.cache_loaded.set()
        if self.catalogue:
            self.on_change(self, None, None)

    async def _carry(self, instance: Instance) -> None:
        """A server that says it is shared may own a store, so an earlier version must go first."""
        await self.cache_loaded.wait()
        while self.predecessors and not sharing.is_private(self.unit):
            await self.predecessors[-1].retired.wait()
            self.predecessors = [each for each in self.predecessors if not each.retired.is_set()]
        self.predecessors = []
        await self.transport(instance)

    def amend(self, unit: Unit) -> None:
        """Take on an edit that needs no restart."""
        self.unit = self.service.unit = unit
        self.role = trifecta.Role(self.name, trifecta.parts(unit))
        self.transport.allow(unit.reach())
        self.service.signal(machine.Signal.RELEASE)
        self.screen.reconsider()

    def declared(self, caller: Caller, client: ClientInfo, *, modern_server: bool) -> Json:
        """The client capabilities that a server hears on this host's behalf."""
        return deliverable(
            client,
            apps=not caller.view.merged,
            modern_server=modern_server,
            own_roots=bool(self.unit.files.read or self.unit.files.write),
        )

    def _terms(self, caller: Caller) -> Handshake:
        client = caller.client
        return Handshake(
            Era.of(client.revision), self.declared(caller, client, modern_server=False)
        )

    def upstream_for(self, caller: Caller) -> Upstream | None:
        """The instance that serves this host, or else a shared one that would."""
        if upstream := self.service.serving.get(caller):
            return upstream
        run = self.service.joinable(self._terms(caller))
        return run.handler if run and run.ready else None

    def listing_for(self, caller: Caller) -> Listing | None:
        """What this host may see."""
        if upstream := self.upstream_for(caller):
            return self.screen.shown(upstream.lists.listing)
        terms = sharing.settle(self.unit, self.service.speaks, self._terms(caller))
        listing = self.catalogue.listing(terms)
        return listing and self.screen.shown(listing)

    def rescreen(self) -> None:
        self.screen.reconsider()
        self.on_change(self, None, None)

    def cataloguing(self) -> trio.Event | None:
        """Start the unit once, if it was never catalogued. The event marks that attempt's end."""
        if self.catalogue:
            return None
        if self._attempt is None:
            self._attempt = trio.Event()
            self.catalogue_due = trio.current_time() + CATALOGUE_PATIENCE
            self.spawn(self._catalogue, self._attempt)
        return self._attempt

    async def _catalogue(self, attempt: trio.Event) -> None:
        visitor, service = Caller(View(self.name)), self.service
        try:
            await self.cache_loaded.wait()
            while not self.catalogue:
                try:
                    async with nullcontext() if self.problem else self._background.first_starts:
                        await service.acquire(visitor, NEUTRAL)
                except UnavailableError as error:
                    blame = service.last_failure and service.last_failure.kind
                    code = Code.NEEDS_SIGN_IN if blame is FailureKind.SIGN_IN else Code.START_FAILED
                    self.problem = Obstacle(code, str(error))
                    attempt.set()
                    needs_user = blame in (FailureKind.SETUP, FailureKind.SIGN_IN)
                    if needs_user or not isinstance(service.state, machine.Backoff):
                        return
        finally:
            service.leave(visitor, linger=0)
            self._attempt = None
            attempt.set()

    async def acquire(self, caller: Caller) -> Upstream:
        """Raises UnavailableError."""
        await self.cache_loaded.wait()
        if caller.gone:
            raise UnavailableError("its host has gone.")
        # A client may outlast any number of edits.
        for old in [each for each in caller.backends if each.retired.is_set()]:
            caller.backends.remove(old)
            old.service.leave(caller)
        caller.backends.add(self)
        return await self.service.acquire(caller, self._terms(caller), is_urgent=True)

    def ready_for(self, caller: Caller) -> Upstream | None:
        """The client's instance, if a call can go to it now without passing an earlier one."""
        upstream = self.service.serving.get(caller)
        if upstream is None or upstream.instance.exit_reason or caller in self._waiting:
            return None
        return upstream

    def enqueue(self, call: Call) -> None:
        """Keep a call until its client's instance is up."""
        caller = call.request.caller
        if caller not in self._waiting:
            self._waiting[caller] = []
            self.spawn(self._admit_when_ready, caller)
        self._waiting[caller].append(call)

    async def _admit_when_ready(self, caller: Caller) -> None:
        failure = None
        try:
            await self.acquire(caller)
        except UnavailableError as error:
            failure = not_sent(self.name, str(error))
        is_replaced = caller.index is not None and self not in caller.index.listings
        for call in self._waiting.pop(caller):
            if failure and not is_replaced:
                call.request.fail(failure)
            else:
                admission.readmit(call)

    async def dismiss(self, caller: Caller) -> None:
        """Let go of a host that has gone, once the tasks that it began here are over."""
        if upstream := self.service.serving.get(caller):
            upstream.subscriptions.sync_soon()
        for task in [task for task in caller.tasks.values() if task.upstream.backend is self]:
            await tasks.outlast(task)
        self.service.leave(caller)

    async def retire(self) -> None:
        """Stop, after the calls that are open now. No view leads here any more."""
        runs = self.service.runs
        with trio.move_on_after(self.unit.limits.call_timeout):
            while self._waiting or any(run.handler.open_calls() for run in runs):
                await trio.sleep(0.05)
        self.service.signal(machine.Signal.STOP)
        await self.service.settled()
        self.retired.set()
