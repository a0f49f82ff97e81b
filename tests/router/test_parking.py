import types

import pytest
import trio

from mcpd.catalog.listing import TOOLS
from mcpd.protocol.messages import RpcError
from mcpd.protocol.revisions import MODERN, ClientInfo
from mcpd.router import parking
from mcpd.router.call import Call
from mcpd.router.caller import Caller, View
from mcpd.router.index import Route
from mcpd.router.session import Request, Session


async def test_a_parked_call_expires(nursery, autojump_clock):
    sent, caller = [], Caller(View())
    channel = types.SimpleNamespace(send=sent.append)
    request = Request(
        Session(caller, channel), channel, ClientInfo(MODERN, {}), 1, "tools/call", {}, None
    )
    route = Route(types.SimpleNamespace(spawn=nursery.start_soon), "tool")
    call = Call(request, route, TOOLS, {})

    with pytest.raises(RpcError, match="did not come back"):
        await parking.SuspendedCall(call).ask("elicitation/create", {})
    assert trio.current_time() == parking.WAIT_TIMEOUT
    assert len(sent) == 1 and not caller.parked and not call.request.is_open
