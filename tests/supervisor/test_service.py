"""The shell around the state machine, on a mock clock, with servers that are only tasks."""

import contextlib
import itertools
import random

import pytest
import trio

from mcpd.supervisor.machine import Quarantined, Signal, Stopped
from mcpd.supervisor.service import LINGER, UnavailableError
from mcpd.supervisor.sharing import NEUTRAL
from tests.support.services import POLICY, supervised


async def test_a_crash_loop_backs_off_with_jitter_and_then_stays_down(
    tmp_path, nursery, autojump_clock
):
    service, spans = supervised(tmp_path, nursery, lambda: 1)
    await service.acquire("client", NEUTRAL)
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
        action, client = chance.choice(["call", "call", "leave", *Signal]), chance.randrange(3)
        if action == "call":
            with trio.fail_after(POLICY.max_delay + 1), contextlib.suppress(UnavailableError):
                await service.acquire(client, NEUTRAL)
        elif action == "leave":
            service.leave(client)
        else:
            service.signal(action)
        await trio.sleep(chance.choice([0.1, 10, 1000]))
        if was_down and action not in (Signal.START, Signal.RELEASE):
            assert len(spans) == starts and not service.runs

    for client in range(3):
        service.leave(client)
    await trio.sleep(LINGER + 1)
    assert not service.runs
    assert all(earlier[1] <= later[0] for earlier, later in itertools.pairwise(spans))
