"""The shell around the state machine, on a mock clock, with servers that are only tasks."""

import contextlib
import itertools
import random
import types

import pytest
import trio

from mcpd.audit.writer import AuditLog
from mcpd.config.unit import Restart, Unit
from mcpd.protocol.messages import Message, encode, pack
from mcpd.protocol.parsing import from_server
from mcpd.supervisor.instance import FailureKind
from mcpd.supervisor.machine import Quarantined, Signal, Stopped
from mcpd.supervisor.service import LINGER, Service, Unavailable
from mcpd.supervisor.sharing import NEUTRAL
from mcpd.supervisor.unit_log import UnitLog

POLICY = Restart(burst=3, window=600, delay=1, max_delay=30)


class Attendant:
    async def prepare(self):
        pass

    on_ready = on_end = lambda self: None


def supervised(tmp_path, nursery, lifetime):
    """Each server crashes after `lifetime()` seconds. Returns the service, and when each ran."""
    spans = []

    async def transport(instance):
        def answer(line):
            if (request := from_server(line)).method == "initialize":
                result = pack(protocolVersion="2025-11-25", capabilities={})
                instance.receive([encode(Message(request.id, result=result))])

        spans.append(span := [trio.current_time(), None])
        instance.outbox = types.SimpleNamespace(send=answer, backlog=0)
        instance.connected.set()
        with trio.move_on_after(lifetime()):
            await instance.closed.wait()
        instance.close(FailureKind.SERVER, "it crashed")
        span[1] = trio.current_time()

    unit = Unit(("server",), share="all", protocol="legacy", restart=POLICY)
    unit_log = UnitLog(tmp_path / "log", AuditLog(tmp_path, "unit", nursery.start_soon))
    return Service("p", unit, unit_log, transport, lambda run: Attendant(), nursery), spans


async def test_a_crash_loop_backs_off_with_jitter_and_then_stays_down(
    tmp_path, nursery, autojump_clock
):
    service, spans = supervised(tmp_path, nursery, lambda: 1)
    await service.acquire("host", NEUTRAL)
    await trio.sleep(86400)
    pauses = [later[0] - earlier[1] for earlier, later in itertools.pairwise(spans)]
    assert all(0.75 * full <= pause < full for pause, full in zip(pauses, [1, 2, 4], strict=True))
    assert isinstance(service.state, Quarantined)


@pytest.mark.parametrize("seed", range(30))
async def test_any_history_keeps_the_promises(tmp_path, nursery, autojump_clock, seed):
    chance = random.Random(seed)
    service, spans = supervised(tmp_path, nursery, lambda: chance.choice([0, 5, 400, 10**6]))
    for _ in range(40):
        was_down, starts = isinstance(service.state, Quarantined | Stopped), len(spans)
        action, host = chance.choice(["call", "call", "leave", *Signal]), chance.randrange(3)
        if action == "call":
            with trio.fail_after(POLICY.max_delay + 1), contextlib.suppress(Unavailable):
                await service.acquire(host, NEUTRAL)
        elif action == "leave":
            service.leave(host)
        else:
            service.signal(action)
        await trio.sleep(chance.choice([0.1, 10, 1000]))
        if was_down and action not in (Signal.START, Signal.RELEASE):
            assert len(spans) == starts and not service.runs

    for host in range(3):
        service.leave(host)
    await trio.sleep(LINGER + 1)
    assert not service.runs
    assert all(earlier[1] <= later[0] for earlier, later in itertools.pairwise(spans))
