"""Makes glibc keep freed memory while the daemon is busy, and return it when the daemon is idle.

By default glibc does the reverse. Each large message then pays for fresh pages, and one small
block that outlives the message can keep tens of megabytes from the system for ever.
"""

import ctypes
import gc
import time

import trio

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
_TUNING = {_M_TRIM_THRESHOLD: 64 << 20, _M_MMAP_THRESHOLD: 32 << 20, _M_ARENA_MAX: 1}
_IDLE_PERIOD = 0.25
_MAX_IDLE_CPU = 0.002  # The daemon is idle if it uses fewer CPU seconds in one period.


def tune() -> None:
    """Call this before the first thread starts, or that thread gets an arena of its own."""
    libc = ctypes.CDLL(None)
    if hasattr(libc, "mallopt"):
        for parameter, value in _TUNING.items():
            libc.mallopt(parameter, value)


async def trim_when_idle() -> None:
    libc = ctypes.CDLL(None)
    if not hasattr(libc, "malloc_trim"):  # musl returns memory by itself.
        return
    while True:
        activity = _Activity()
        await trio.sleep(_IDLE_PERIOD)
        if not activity.has_happened():
            if gc.get_count()[2]:  # By default Python keeps old cycles until there are many.
                gc.collect()
            libc.malloc_trim(0)
            await activity.wait()


class _Activity(trio.abc.Instrument):
    """This notices when the daemon uses CPU. It needs no timer, so an idle daemon sleeps."""

    def __init__(self) -> None:
        self._since = time.process_time()
        self._noticed = trio.Event()

    def has_happened(self) -> bool:
        return time.process_time() - self._since > _MAX_IDLE_CPU

    def after_task_step(self, task: trio.lowlevel.Task) -> None:
        if self.has_happened():
            self._noticed.set()

    async def wait(self) -> None:
        trio.lowlevel.add_instrument(self)
        try:
            await self._noticed.wait()
        finally:
            trio.lowlevel.remove_instrument(self)
