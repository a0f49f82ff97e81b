from unittest import mock

import trio

from mcpd.router.backend import Backend
from mcpd.router.caller import Caller, View


async def test_a_host_that_stays_does_not_keep_every_edition_of_a_unit():
    caller = Caller(View())
    *retired, draining, current = editions = [
        mock.Mock(service=mock.AsyncMock(), retired=trio.Event()) for _ in range(5)
    ]
    for edition in editions:
        await Backend.acquire(edition, caller)
        if edition in retired:
            edition.retired.set()
    assert caller.backends == {draining, current}
