"""Keeps reading what a sandbox uses, and ends its instance when that is too much."""

import functools

import trio

from mcpd.supervisor.conduct import Meter
from mcpd.supervisor.enclosure import Enclosure
from mcpd.supervisor.instance import Blame, Instance
from mcpd_sandbox import usage

_INTERVAL = 0.5
_IDLE_INTERVAL = 4


async def watch(instance: Instance, enclosure: Enclosure, *, is_limited: bool) -> None:
    if is_limited and enclosure.group:
        read = functools.partial(usage.from_cgroup, enclosure.group)
    else:
        init = enclosure.sandbox.init.pid
        read = functools.partial(
            usage.from_processes, init, enclosure.group, instance.limits.memory
        )
    meter, interval, calls = Meter(instance.limits), _INTERVAL, 0
    while True:
        await trio.sleep(interval)
        before, instance.usage = instance.usage, await trio.to_thread.run_sync(read)
        has_work = calls != instance.last_ticket or instance.listener.has_work()
        calls = instance.last_ticket
        if fault := meter.judge(instance.usage, trio.current_time(), has_work=has_work):
            instance.close(Blame.SERVER, fault, is_urgent=True)
            return
        is_quiet = not has_work and before and before.cpu == instance.usage.cpu
        interval = min(2 * interval, _IDLE_INTERVAL) if is_quiet else _INTERVAL
