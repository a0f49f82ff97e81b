"""What the router lets go of."""

from unittest import mock

import trio

from mcpd.router.backend import Backend
from mcpd.router.caller import Caller, View


def backend():
    return mock.Mock(service=mock.Mock(acquire=mock.AsyncMock()), retired=trio.Event())


async def test_a_client_forgets_a_retired_edition():
    caller = Caller(View())
    replaced, draining, current = backend(), backend(), backend()
    for each in replaced, draining:
        await Backend.acquire(each, caller)
    replaced.retired.set()
    await Backend.acquire(current, caller)
    assert caller.backends == {draining, current}
    replaced.service.leave.assert_called_once_with(caller)
