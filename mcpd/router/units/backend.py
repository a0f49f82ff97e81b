"""One version of a unit in one workspace: a catalog, and instances that start on demand.

A client lists from the catalog, so no server has to run until the first call. An edit that needs a
restart never changes a backend. The registry makes a new backend, and retires the old one.

1. Nothing starts until the cached catalog has been loaded.
2. If there is no cached catalog, the first list starts one instance, only to read its lists.
   At a unit's first sight it stays for a moment, in case it registers more tools.
3. A client's calls go to the server in the order in which they came. While some wait for a start,
   later ones wait behind them.
4. A retiring backend takes no new client. It stops when its open calls have ended.
5. A shared server may lock its data, so it starts only after its earlier versions have stopped.
"""

import contextlib
from collections.abc import Callable
from pathlib import Path

import trio

from mcpd.base.errors import Code
from mcpd.catalog.cache import CatalogCache
from mcpd.catalog.catalog import Catalog
from mcpd.catalog.listing import Listing
from mcpd.catalog.live import STARTUP_WINDOW
from mcpd.catalog.pins import Pins
from mcpd.config.references import depends_on_project
from mcpd.config.unit import Unit
from mcpd.policy import trifecta
from mcpd.policy.pins import Definition
from mcpd.policy.rate import RateLimiter
from mcpd.protocol.capabilities import deliverable
from mcpd.protocol.messages import Json
from mcpd.protocol.revisions import ClientInfo, Era
from mcpd.router.background import Background
from mcpd.router.caller import Caller, ClientView
from mcpd.router.open_call import OpenCall
from mcpd.router.questions.needs import UnitRequests
from mcpd.router.units.obstacle import Obstacle
from mcpd.router.units.upstream import Upstream
from mcpd.supervisor import machine, sharing
from mcpd.supervisor.instance import FailureKind, Instance
from mcpd.supervisor.service import Service, SupervisedInstance, UnavailableError
from mcpd.supervisor.sharing import NEUTRAL, Handshake
from mcpd.supervisor.unit_log import UnitLog
from mcpd.transports.interface import ServerTransport

# The arguments are the backend, the capability whose list the server announced as changed, and
# the callers that the announcement is for. None stands for no announcement, and for all callers.
OnListingChange = Callable[["Backend", str | None, list[Caller] | None], None]
# The argument is the reason why the instance did not start, or None if it is ready.
AfterStart = Callable[[UnavailableError | None], None]

FIRST_LIST_TIMEOUT = 4  # Clients give up on a first list after 5 s.
_SAVE_RETRY_DELAY = 2
_DRAIN_POLL_INTERVAL = 0.05


class Backend:
    def __init__(
        self,
        name: str,
        unit: Unit,
        workspace: Path | None,
        *,
        cache: CatalogCache,
        pins: Pins,
        requests: UnitRequests,
        unit_log: UnitLog,
        rate_limiter: RateLimiter,
        transport: ServerTransport,
        predecessors: list["Backend"],
        background: Background,
        on_listing_change: OnListingChange,
    ) -> None:
        self.name = name
        self.unit = unit
        self.workspace = workspace
        self.depends_on_project = depends_on_project(unit)
        self.version = object()  # It identifies this backend without keeping it alive.
        self.role = trifecta.role_of(name, unit)
        self.audit_log = unit_log.audit_log
        self.rate_limiter = rate_limiter
        self.requests = requests
        self.transport = transport
        self.catalog = Catalog(cache, pins, workspace, unit.is_pinned, self._on_pins_unsaved)
        self.service = Service[Caller, Upstream](
            name,
            unit,
            unit_log,
            self._run_transport,
            self._new_upstream,
            background.nursery,
            lambda caller: caller.workspace,
        )
        self.cache_loaded = trio.Event()
        self.retired = trio.Event()
        self.problem: Obstacle | None = None  # It says why there is no catalog.
        self.catalog_deadline = 0.0  # A list waits for the first start until then.
        self._pins = pins
        self._predecessors = predecessors
        self._background = background
        self._on_listing_change = on_listing_change
        self._catalog_attempt: trio.Event | None = None
        self._watcher: Caller | None = None  # It keeps an instance running for its late tools.
        self._is_needed = False
        self._is_retrying_save = False
        self._waiting: dict[Caller, list[AfterStart]] = {}
        self._waiting_calls: dict[Caller, list[OpenCall]] = {}

    def amend(self, unit: Unit) -> None:
        """Apply an edit that needs no restart."""
        self.unit = unit
        self.service.unit = unit
        self.role = trifecta.role_of(self.name, unit)
        self.transport.unit = unit
        self.transport.allow(unit.reach())
        self.service.signal(machine.Signal.RELEASE)
        self.catalog.is_pinned = unit.is_pinned
        self._screen_listings()

    # Listings

    def on_cache_loaded(self) -> None:
        self.service.speaks = self.catalog.speaks
        self.cache_loaded.set()
        self.catalog.screen_cached()
        if self.catalog:
            self._on_listing_change(self, None, None)

    def listing_for(self, caller: Caller) -> Listing | None:
        """Return what this client may see, or None if the unit has never listed."""
        upstream = self.upstream_for(caller)
        if upstream:
            return upstream.listing.shown
        handshake = sharing.settle(self.unit, self.service.speaks, self._handshake_for(caller))
        return self.catalog.cached_for(handshake)

    def held(self) -> list[Definition]:
        """Return the definitions that are held back from any client."""
        live = [upstream.listing for upstream in self.ready_upstreams()]
        definitions: list[Definition] = []
        for listing in [*self.catalog.cached, *live]:
            definitions += listing.shown.held.values()
        return definitions

    def on_pins_changed(self) -> None:
        self._screen_listings()
        self._on_listing_change(self, None, None)

    def _screen_listings(self) -> None:
        # If pins have just been turned on, the first listing that is screened gets pinned. A
        # running server's listing is the most recent, so it goes first.
        self.catalog.forget_screening()
        for upstream in self.ready_upstreams():
            upstream.screen_listing()
        self.catalog.screen_cached()

    def _on_pins_unsaved(self) -> None:
        if not self._is_retrying_save:
            self._is_retrying_save = True
            self._background.spawn(self._retry_saving_pins)

    async def _retry_saving_pins(self) -> None:
        while self._pins.is_unsaved:
            await trio.sleep(_SAVE_RETRY_DELAY)
            if self.retired.is_set():  # The unit may have been purged.
                return
            self._pins.save()
        self._is_retrying_save = False
        self.on_pins_changed()

    def ensure_catalog(self, project: Path | None = None) -> trio.Event | None:
        """Start the unit if it has no catalog. The event is set when that attempt has ended."""
        if self.catalog:
            return None
        if self._catalog_attempt is None:
            self._catalog_attempt = trio.Event()
            self.catalog_deadline = trio.current_time() + FIRST_LIST_TIMEOUT
            self._background.spawn(self._build_catalog, self._catalog_attempt, project)
        return self._catalog_attempt

    async def _build_catalog(self, attempt: trio.Event, project: Path | None) -> None:
        placeholder = Caller(ClientView(self.name), project)
        try:
            await self.cache_loaded.wait()
            while not self.catalog:
                # A unit that has failed must not keep a new unit's place while it backs off.
                turn = contextlib.nullcontext() if self.problem else self._background.first_starts
                try:
                    async with turn:
                        await self.service.acquire(placeholder, NEUTRAL)
                except UnavailableError as error:
                    will_restart = self._note_failed_start(error)
                    attempt.set()
                    if not will_restart:
                        return
            attempt.set()
            await self._wait_for_late_tools(placeholder)
        finally:
            self.service.leave(placeholder, linger=0)
            self._catalog_attempt = None
            attempt.set()

    async def _wait_for_late_tools(self, placeholder: Caller) -> None:
        upstream = self.service.serving.get(placeholder)
        if upstream is None or not self._pins.is_first_sight or self._is_needed:
            return
        if upstream.instance.server_info.offers("tools", "listChanged"):
            self._watcher = placeholder
            with trio.move_on_after(STARTUP_WINDOW):
                await upstream.instance.closed.wait()

    def stop_waiting_for_late_tools(self) -> None:
        """Somebody needs the server now, and two copies of it might compete for its files."""
        self._is_needed = True
        if self._watcher:
            self.service.leave(self._watcher, linger=0)
            self._watcher = None

    def _note_failed_start(self, error: UnavailableError) -> bool:
        """Return whether the service will try again without the user's help."""
        failure = self.service.last_failure
        kind = failure.kind if failure else None
        code = Code.NEEDS_SIGN_IN if kind is FailureKind.SIGN_IN else Code.START_FAILED
        self.problem = Obstacle(code, str(error))
        needs_user = kind in (FailureKind.SETUP, FailureKind.SIGN_IN)
        return not needs_user and isinstance(self.service.state, machine.Backoff)

    # Instances

    def _new_upstream(self, run: SupervisedInstance[Caller, Upstream]) -> Upstream:
        return Upstream(
            self.name,
            run,
            self.catalog,
            self._background,
            requests=self.requests,
            workspace=self.workspace,
            current_unit=lambda: self.unit,
            waiting_calls=lambda: self._calls_waiting_for(run.users),
            known_eras=lambda: self.service.speaks,
            on_change=lambda announced, callers: self._on_listing_change(self, announced, callers),
        )

    def _calls_waiting_for(self, callers: list[Caller]) -> list[OpenCall]:
        calls = [call for caller in callers for call in self._waiting_calls.get(caller, ())]
        return [call for call in calls if call.request.is_open]

    async def _run_transport(self, instance: Instance) -> None:
        await self.cache_loaded.wait()
        if not sharing.is_private(self.unit):
            for predecessor in self._predecessors:
                await predecessor.retired.wait()
        self._predecessors = []
        await self.transport(instance)

    def capabilities_for(self, caller: Caller, client: ClientInfo, *, modern_server: bool) -> Json:
        """Return the client capabilities that a server is told for this client."""
        return deliverable(
            client,
            apps=not caller.view.merged,
            modern_server=modern_server,
            own_roots=bool(self.unit.files.read or self.unit.files.write),
        )

    def _handshake_for(self, caller: Caller) -> Handshake:
        capabilities = self.capabilities_for(caller, caller.client, modern_server=False)
        return Handshake(Era.of(caller.client.revision), capabilities)

    def ready_upstreams(self) -> list[Upstream]:
        return [run.handler for run in self.service.runs if run.ready]

    def upstream_for(self, caller: Caller) -> Upstream | None:
        """Return the instance that serves this client, or else a ready one that it could join."""
        upstream = self.service.serving.get(caller)
        if upstream:
            return upstream
        run = self.service.joinable(self._handshake_for(caller), caller.workspace)
        return run.handler if run and run.ready else None

    def ready_for(self, caller: Caller) -> Upstream | None:
        """Return the client's instance, if a call can go there without passing an earlier call."""
        upstream = self.service.serving.get(caller)
        if upstream is None or upstream.instance.exit_reason or caller in self._waiting:
            return None
        return upstream

    async def acquire(self, caller: Caller) -> Upstream:
        """Wait until an instance serves this client. Raises UnavailableError."""
        await self.cache_loaded.wait()
        if caller.is_gone:
            raise UnavailableError("its client has gone.")
        self.stop_waiting_for_late_tools()
        return await self.service.acquire(caller, self._handshake_for(caller), is_urgent=True)

    def after_start(
        self, caller: Caller, callback: AfterStart, call: OpenCall | None = None
    ) -> None:
        """Acquire an instance in the background. A client's callbacks run in the order given."""
        if caller not in self._waiting:
            self._waiting[caller] = []
            self._background.spawn(self._start_for, caller)
        self._waiting[caller].append(callback)
        if call:
            self._waiting_calls.setdefault(caller, []).append(call)

    async def _start_for(self, caller: Caller) -> None:
        failure = None
        try:
            await self.acquire(caller)
        except UnavailableError as error:
            failure = error
        self._waiting_calls.pop(caller, None)
        for callback in self._waiting.pop(caller):
            callback(failure)

    async def dismiss(self, caller: Caller) -> None:
        """Let go of a client that has gone, after the tasks that it began here have ended."""
        upstream = self.service.serving.get(caller)
        if upstream:
            upstream.subscriptions.sync_soon()
            await upstream.tasks.forget_when_done(caller)
        self.service.leave(caller)

    async def retire(self) -> None:
        """Stop after the calls that are open now. No view leads here any more."""
        with trio.move_on_after(self.unit.limits.call_timeout):
            while self._waiting or any(run.handler.open_calls() for run in self.service.runs):
                await trio.sleep(_DRAIN_POLL_INTERVAL)
        self.service.signal(machine.Signal.STOP)
        await self.service.settled()
        self.retired.set()
