"""A sandbox at rest is not read, and is read again as soon as it has run."""

import contextlib
import os

import pytest
import trio

from mcpd.config.unit import Limits
from mcpd.launcher.watchdog import Watchdog
from mcpd_sandbox.cgroups import Budget, Cgroups, own_group
from mcpd_sandbox.launch import launch
from mcpd_sandbox.spec import Spec
from mcpd_sandbox.usage import Gauge, Usage
from tests.support import eventually
from tests.support.mounts import SYSTEM


class Scripted:
    def __init__(self):
        self.usage, self.last_read, self.readings = Usage(0, 1, 0), None, 0

    def read(self):
        self.last_read = self.usage
        self.readings += 1
        return self.usage

    def has_run(self):
        return self.usage != self.last_read


async def test_each_resting_sandbox_is_caught_once_it_grows(autojump_clock, monkeypatch):
    async def without_a_thread(function):  # the clock would jump while a thread works
        return function()

    monkeypatch.setattr(trio.to_thread, "run_sync", without_a_thread)
    watchdog, gauges, caught = Watchdog(), [Scripted() for _ in range(3)], []

    async def watch(gauge):
        fault = await watchdog.watch(gauge, Limits(), lambda: False, lambda usage: None)
        assert "memory limit" in fault
        caught.append(gauge)

    async with trio.open_nursery() as nursery:
        for gauge in gauges:
            nursery.start_soon(watch, gauge)
        await trio.sleep(3600)
        assert max(gauge.readings for gauge in gauges) < 10
        for gauge in gauges:  # one of them is looking for all, and another must take over
            gauge.usage = Usage(2 * Limits().memory, 1, 1)
            await trio.sleep(4.1)
            assert caught[-1:] == [gauge]


@pytest.mark.parametrize("wants_group", [False, True])
async def test_a_gauge_knows_whether_its_sandbox_has_run(tmp_path, wants_group):
    spec = Spec(["/bin/cat"], {}, tmp_path.root, SYSTEM)
    (inner, outer), nothing = os.pipe(), os.open(os.devnull, os.O_WRONLY)
    async with contextlib.AsyncExitStack() as cleanup:
        for descriptor in inner, outer, nothing:
            cleanup.callback(os.close, descriptor)
        enter = cleanup.enter_async_context
        groups = Cgroups(own_group() if wants_group else None)
        group = await enter(groups.group(f"test-{os.getpid()}", Budget(1 << 30, 1, 16)))
        sandbox = await enter(launch(spec, (inner, nothing, nothing), group))
        gauge = Gauge(sandbox.init.pid, group, 1 << 30, is_limited=False)
        cleanup.callback(gauge.close)

        def is_at_rest():
            return gauge.read().tasks and not gauge.has_run()

        eventually(is_at_rest)
        os.write(outer, b"wake up")
        eventually(gauge.has_run)
