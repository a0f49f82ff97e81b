"""This service has simulated servers, for tests on a mock clock."""

import types

import trio

from mcpd.audit.writer import AuditLog
from mcpd.config.unit import Restart, Unit
from mcpd.protocol.messages import Message, encode, pack
from mcpd.protocol.parsing import from_server
from mcpd.supervisor.instance import FailureKind
from mcpd.supervisor.service import Service
from mcpd.supervisor.unit_log import UnitLog

POLICY = Restart(burst=3, window=600, delay=1, max_delay=30)


class InstanceHandler:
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
    return Service("p", unit, unit_log, transport, lambda run: InstanceHandler(), nursery), spans
