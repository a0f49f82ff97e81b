"""What the router lets go of."""

import weakref
from types import SimpleNamespace
from unittest import mock

import trio

from mcpd.config.unit import Limits
from mcpd.router.backend import Backend
from mcpd.router.caller import Caller, View
from mcpd.router.upstream import Upstream


async def test_a_host_that_stays_does_not_keep_every_edition_of_a_unit():
    caller = Caller(View())
    *retired, draining, current = editions = [
        mock.Mock(service=mock.Mock(acquire=mock.AsyncMock()), retired=trio.Event())
        for _ in range(5)
    ]
    for edition in editions:
        await Backend.acquire(edition, caller)
        if edition in retired:
            edition.retired.set()
    assert caller.backends == {draining, current}
    for edition in retired:
        edition.service.leave.assert_called_once_with(caller)


async def test_a_call_that_is_never_answered_does_not_keep_its_host():
    run = mock.Mock(private=False, instance=mock.Mock(limits=Limits()))
    upstream, caller = Upstream(mock.Mock(), run), Caller(View())
    upstream.on_abandoned(SimpleNamespace(ticket=1, request=SimpleNamespace(caller=caller)))
    remembered = weakref.ref(caller)
    del caller
    assert remembered() is None
