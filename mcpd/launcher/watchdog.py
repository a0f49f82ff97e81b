"""Keeps reading what a sandbox uses, until that is too much."""

from collections.abc import Callable

import trio

from mcpd.config.unit import Limits
from mcpd.launcher.abuse_limits import Meter
from mcpd_sandbox.usage import Gauge, Usage

_INTERVAL = 0.5
_IDLE_INTERVAL = 4
_IDLE_CPU = 0.015  # seconds between readings; the timers of a runtime take less


class Watchdog:
    """A sandbox that has not run cannot have grown, so those at rest get only a glance."""

    def __init__(self) -> None:
        self._resting: dict[Gauge, trio.CancelScope] = {}
        self._duty = trio.Lock()

    async def watch(
        self,
        gauge: Gauge,
        limits: Limits,
        has_work: Callable[[], bool],
        on_reading: Callable[[Usage], None],
    ) -> str:
        """Returns what the sandbox did wrong, once it has."""
        meter, interval, cpu = Meter(limits), _INTERVAL, None
        while True:
            if interval < _IDLE_INTERVAL:
                await trio.sleep(interval)
            else:
                await self._rest(gauge)
            on_reading(usage := await trio.to_thread.run_sync(gauge.read))
            is_working = has_work()
            if fault := meter.judge(usage, trio.current_time(), has_work=is_working):
                return fault
            is_quiet = not is_working and cpu is not None and abs(usage.cpu - cpu) < _IDLE_CPU
            interval = min(2 * interval, _IDLE_INTERVAL) if is_quiet else _INTERVAL
            cpu = usage.cpu

    async def _rest(self, gauge: Gauge) -> None:
        """Until it has run. One of the resting looks for all, so the daemon wakes just once."""
        try:
            with trio.CancelScope() as self._resting[gauge]:
                async with self._duty:
                    while True:
                        # On the clock's beat, so that a change of duty delays nothing.
                        await trio.sleep(_IDLE_INTERVAL - trio.current_time() % _IDLE_INTERVAL)
                        for each, rest in self._resting.items():
                            if each.has_run():
                                rest.cancel()
        finally:
            del self._resting[gauge]
