"""Has glibc keep freed memory while the daemon is busy, and give it all back at the next lull.

Left alone, it does the reverse: each large message pays for fresh pages, and one small block that
outlives the message can keep tens of megabytes from the system for good.
"""

import ctypes
import gc
import time

import trio

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
_TUNING = {_M_TRIM_THRESHOLD: 64 << 20, _M_MMAP_THRESHOLD: 32 << 20, _M_ARENA_MAX: 1}
_LULL = 0.25
_WORK = 0.002  # CPU seconds, below which the daemon has done nothing to speak of


async def trim_at_lulls() -> None:
    libc = ctypes.CDLL(None)
    if not hasattr(libc, "malloc_trim"):  # musl returns memory by itself
        return
    for parameter, value in _TUNING.items():
        libc.mallopt(parameter, value)
    while True:
        work = _Work()
        await trio.sleep(_LULL)
        if not work.has_happened():
            if gc.get_count()[2]:  # left alone, Python keeps old cycles until there are many
                gc.collect()
            libc.malloc_trim(0)
            await work.wait()


class _Work(trio.abc.Instrument):
    """Whatever the daemon does from now on. Waiting for it takes no timer."""

    def __init__(self) -> None:
        self._since = time.process_time()
        self._noticed = trio.Event()

    def has_happened(self) -> bool:
        return time.process_time() - self._since > _WORK

    def after_task_step(self, task: trio.lowlevel.Task) -> None:
        if self.has_happened():
            self._noticed.set()

    async def wait(self) -> None:
        trio.lowlevel.add_instrument(self)
        try:
            await self._noticed.wait()
        finally:
            trio.lowlevel.remove_instrument(self)
