"""Clients that come and go while a server's era is still unknown leave no spare instance behind."""

import types

import trio

from mcpd.audit.writer import AuditLog
from mcpd.config.unit import Unit
from mcpd.protocol.messages import METHOD_NOT_FOUND, Message, encode, pack
from mcpd.protocol.parsing import from_server
from mcpd.protocol.revisions import Era
from mcpd.supervisor.service import Service
from mcpd.supervisor.sharing import NEUTRAL
from mcpd.supervisor.unit_log import UnitLog
from tests.support import LEGACY, MODERN


class SlowAttendant:
    async def prepare(self):
        await trio.sleep(1)

    on_ready = on_end = lambda self: None


def serving(tmp_path, nursery, method, **result):
    """A service whose servers take a second to start, and know only one method."""

    async def transport(instance):
        def answer(line):
            request = from_server(line)
            if request.method == method:
                instance.receive([encode(Message(request.id, result=pack(**result)))])
            elif request.id:
                instance.receive([encode(Message(request.id, error=pack(code=METHOD_NOT_FOUND)))])

        instance.outbox = types.SimpleNamespace(send=answer, backlog=0)
        await trio.sleep(1)
        instance.connected.set()
        await instance.closed.wait()

    unit_log = UnitLog(tmp_path / "log", AuditLog(tmp_path, "unit", nursery.start_soon))
    return Service("p", Unit(("server",)), unit_log, transport, lambda _: SlowAttendant(), nursery)


async def test_a_server_whose_client_left_does_not_linger(tmp_path, nursery, autojump_clock):
    service = serving(tmp_path, nursery, "initialize", protocolVersion=LEGACY, capabilities={})
    with trio.move_on_after(0.5):
        await service.acquire("client", NEUTRAL)
    service.leave("client")
    await trio.sleep(60)
    assert not service.runs and not service.last_failure


async def test_clients_of_both_eras_start_one_shared_server(tmp_path, nursery, autojump_clock):
    service = serving(
        tmp_path, nursery, "server/discover", supportedVersions=[MODERN], capabilities={}
    )
    service.unit = Unit(("server",), share="all")
    service.speaks[Era.MODERN] = True
    async with trio.open_nursery() as clients:
        for era in Era.LEGACY, Era.MODERN:
            clients.start_soon(service.acquire, era, NEUTRAL._replace(era=era))
            await trio.sleep(0.1)
    await trio.sleep(60)
    assert [set(run.users) for run in service.runs] == [set(Era)]
