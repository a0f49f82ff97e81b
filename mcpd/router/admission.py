"""The one point at which a call meets the rules. A call that has waited comes here again."""

from __future__ import annotations

from typing import TYPE_CHECKING

import trio

from mcpd.router import consent

if TYPE_CHECKING:
    from mcpd.router.call import Call
    from mcpd.router.index import Index

REVOKED = "this client's token has been revoked."


def admit(call: Call, index: Index) -> None:
    """Send a call that `index` has routed, unless it must wait for the user or the server."""
    backend, caller = call.backend, call.request.session.caller
    if index.has_checks and (reasons := consent.reasons_to_ask(call, index)):
        call.meanwhile(_ask_first, call, reasons)
        return
    upstream = backend.ready_for(caller)
    if upstream is None:
        backend.enqueue(call)
        return
    if index.has_checks and not _is_within_rate(call):
        return
    caller.used.add(backend.role)
    if index.minds_trifecta:
        consent.excuse_own_use(call, index)
    call.is_counted = True
    call.send(upstream)


def readmit(call: Call) -> None:
    """Route a call anew after a wait, in which any rule may have changed."""
    caller = call.request.caller
    if not call.request.is_open:
        return
    if not caller.is_authorized():
        call.refuse(REVOKED)
        return
    index = caller.index
    assert index
    backend = index.backends.get(call.backend.name)
    if backend is None:
        call.refuse(f"{call.backend.name} is no longer served to this client.")
        return
    call.backend = backend
    if index.listings[backend] is None and backend.ready_for(caller) is None:
        backend.enqueue(call)  # an edit has replaced the server, and only a start gives its lists
        return
    route = index.route_again(backend, call.kind, call.route.name)
    if route is None:
        call.refuse(f"{backend.name} no longer offers {call.route.name[:200]}.")
    elif route.refusal:
        call.refuse(route.refusal)
    else:
        call.route = route
        admit(call, index)


async def _ask_first(call: Call, reasons: dict[consent.Ground, str]) -> None:
    if await consent.obtain(call, reasons):
        readmit(call)


def _is_within_rate(call: Call) -> bool:
    """Count the call, or else refuse it."""
    backend = call.backend
    rate = backend.unit.tools.rate
    if rate is None or call.is_counted or call.request.method != "tools/call":
        return True
    wait = backend.meter.admit(rate, trio.current_time())
    if wait:
        call.refuse(f"{backend.name} is limited to {rate} calls; try again in {wait:.1f} s.")
    return not wait
