"""What the router lets go of."""

import weakref
from types import SimpleNamespace
from unittest import mock

import trio

from mcpd.config.unit import Limits
from mcpd.router.backend import Backend
from mcpd.router.caller import Caller, View
from mcpd.router.upstream import Upstream


def backend(name, parts):
    service = mock.Mock(acquire=mock.AsyncMock())
    made = mock.Mock(service=service, parts=parts, retired=trio.Event())
    made.name = name
    return made


async def test_a_host_forgets_a_retired_edition_unless_the_trifecta_needs_it():
    caller = Caller(View())
    replaced, *needed = backend("p", "same"), backend("p", "more"), backend("deleted", "same")
    draining, current = backend("p", "same"), backend("p", "same")
    for each in replaced, *needed, draining:
        await Backend.acquire(each, caller)
    for each in replaced, *needed:
        each.retired.set()
    await Backend.acquire(current, caller)
    assert caller.backends == {*needed, draining, current}
    replaced.service.leave.assert_called_once_with(caller)


async def test_a_call_that_is_never_answered_does_not_keep_its_host():
    run = mock.Mock(private=False, instance=mock.Mock(limits=Limits()))
    upstream, caller = Upstream(mock.Mock(), run), Caller(View())
    upstream.on_abandoned(SimpleNamespace(ticket=1, request=SimpleNamespace(caller=caller)))
    remembered = weakref.ref(caller)
    del caller
    assert remembered() is None
