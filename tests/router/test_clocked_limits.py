"""The limits that would take minutes or gigabytes to reach, on a mock clock."""

import socket
import types

import msgspec
import pytest
import trio
import trio.testing

from mcpd.audit.writer import AuditLog
from mcpd.config.unit import Limits
from mcpd.daemon.http.connection import HttpConnection
from mcpd.protocol.messages import Message, encode, pack
from mcpd.supervisor import timers
from mcpd.supervisor.instance import Instance
from mcpd.supervisor.service import UnavailableError
from mcpd.supervisor.sharing import NEUTRAL
from mcpd.supervisor.unit_log import UnitLog
from tests.support.services import supervised

DAY = 86400
HEAD = b"POST /mcp HTTP/1.1\r\ncontent-length: 1\r\n\r\n"


async def test_a_unit_has_256_instances_and_no_more(tmp_path, nursery, autojump_clock):
    service, started = supervised(tmp_path, nursery, lambda: DAY)
    service.unit = msgspec.structs.replace(service.unit, share="none")
    for client in range(256):
        await service.acquire(client, NEUTRAL)
    for client in range(256, 1000):
        with pytest.raises(UnavailableError, match="256 instances"):
            await service.acquire(client, NEUTRAL)
    assert len(started) == 256


async def test_a_shared_instance_outlives_its_last_client_by_five_minutes(
    tmp_path, nursery, autojump_clock
):
    service, spans = supervised(tmp_path, nursery, lambda: DAY)
    await service.acquire("client", NEUTRAL)
    service.leave("client")
    await trio.sleep(DAY)
    assert spans == [[0, 300]]


async def test_progress_extends_a_call_for_a_day_and_no_longer(tmp_path, nursery, autojump_clock):
    unit_log = UnitLog(tmp_path / "log", AuditLog(tmp_path, "unit", nursery.start_soon))
    instance = Instance(Limits(), unit_log)
    instance.outbox = types.SimpleNamespace(send=lambda line: None, backlog=0)
    nursery.start_soon(timers.enforce_deadlines, instance)
    call = instance.begin("tools/call", {})
    progress = Message(method="notifications/progress", params=pack(progressToken=call.upstream_id))
    while not call.done.is_set() and trio.current_time() < 9 * DAY:
        instance.receive([encode(progress)])
        await trio.sleep(500)
    assert DAY < trio.current_time() <= DAY + 1100


@pytest.mark.parametrize(
    ("sent", "seconds", "last_answer"),
    [(HEAD[:20], 10, b"408"), (HEAD, 60, b"408"), (HEAD + b"x", 300, b"200")],
    ids=["head", "body", "idle"],
)
async def test_an_http_connection_waits_as_long_as_it_says(sent, seconds, last_answer):
    def admit(exchange):
        exchange.handle = lambda: exchange.respond(200)

    async def let_pass(seconds):
        await trio.testing.wait_all_tasks_blocked()
        for _ in range(seconds):
            connection.tick()
        await trio.testing.wait_all_tasks_blocked()

    ours, theirs = socket.socketpair()
    with ours, theirs:
        ours.setblocking(False)
        theirs.sendall(sent)
        async with trio.open_nursery() as nursery:
            nursery.start_soon((connection := HttpConnection(ours, admit)).run)
            await let_pass(seconds - 1)
            assert nursery.child_tasks
            await let_pass(3)
            assert not nursery.child_tasks
        assert theirs.recv(999).split()[1] == last_answer
