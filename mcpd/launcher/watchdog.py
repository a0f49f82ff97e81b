"""Polls what sandboxes use, and decides when one has exceeded its limits."""

from collections.abc import Callable

import trio

from mcpd.config.unit import Limits
from mcpd_sandbox.usage import Gauge, Usage

_INTERVAL = 0.5
_IDLE_INTERVAL = 4
_IDLE_CPU = 0.015  # These are CPU seconds between two readings. A runtime's timers take less.
_BUSY = 0.8  # This is a share of one core, or of the CPU limit if that is lower.


class Watchdog:
    """Watches the sandboxes of one process.

    A sandbox that has used no CPU cannot have grown. So an idle one gets no full reading, only a
    cheap check of whether it has run.
    """

    def __init__(self) -> None:
        self._idle: dict[Gauge, trio.CancelScope] = {}
        self._polling = trio.Lock()

    async def watch(
        self,
        gauge: Gauge,
        limits: Limits,
        has_work: Callable[[], bool],
        on_reading: Callable[[Usage], None],
    ) -> str:
        """Wait until the sandbox exceeds a limit, and say which."""
        checker = LimitChecker(limits)
        interval = _INTERVAL
        last_cpu = None
        while True:
            if interval < _IDLE_INTERVAL:
                await trio.sleep(interval)
            else:
                await self._wait_until_it_runs(gauge)
            usage = await trio.to_thread.run_sync(gauge.read)
            on_reading(usage)
            is_working = has_work()
            violation = checker.check(usage, trio.current_time(), has_work=is_working)
            if violation:
                return violation
            if is_working or last_cpu is None or abs(usage.cpu - last_cpu) >= _IDLE_CPU:
                interval = _INTERVAL
            else:
                interval = min(2 * interval, _IDLE_INTERVAL)
            last_cpu = usage.cpu

    async def _wait_until_it_runs(self, gauge: Gauge) -> None:
        """Wait until this idle sandbox uses CPU. One task polls for all idle sandboxes."""
        waiting = trio.CancelScope()
        self._idle[gauge] = waiting
        try:
            with waiting:
                async with self._polling:
                    await self._poll_idle_sandboxes()
        finally:
            del self._idle[gauge]

    async def _poll_idle_sandboxes(self) -> None:
        while True:
            # Polls fall on multiples of the interval, so none is late when another task takes over.
            await trio.sleep(_IDLE_INTERVAL - trio.current_time() % _IDLE_INTERVAL)
            for gauge, waiting in self._idle.items():
                if gauge.has_run():
                    waiting.cancel()


class LimitChecker:
    """Compares successive readings of one sandbox with its limits. Time is an argument."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._last_time: float | None = None
        self._last_cpu = 0.0
        self._spinning_since: float | None = None

    def check(self, usage: Usage, now: float, *, has_work: bool) -> str | None:
        """Say which limit the sandbox has exceeded, if any."""
        limits = self._limits
        if usage.oom_kills or (not usage.is_limited and usage.memory > limits.memory):
            return out_of_memory(limits)
        if usage.refused_forks or usage.tasks > limits.tasks:
            return f"it tried to run over {limits.tasks} processes and threads (its tasks limit)"

        if has_work or not self._was_busy(usage, now):
            self._spinning_since = None
        elif self._spinning_since is None:
            self._spinning_since = self._last_time
        self._last_time = now
        self._last_cpu = usage.cpu
        if self._spinning_since is not None and now - self._spinning_since >= limits.spin_timeout:
            return f"it spun the CPU with no call open for spin_timeout ({limits.spin_timeout:g} s)"
        return None

    def _was_busy(self, usage: Usage, now: float) -> bool:
        if self._last_time is None:
            return False
        available = min(1, self._limits.cpu) * (now - self._last_time)
        return usage.cpu - self._last_cpu >= _BUSY * available


def out_of_memory(limits: Limits) -> str:
    return f"it used more than its memory limit ({limits.memory / (1 << 20):g}M)"
