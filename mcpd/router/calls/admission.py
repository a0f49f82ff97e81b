"""The second step of a call, and the one policy point: this module applies every rule.

1. `admit` is the only code that sends a call to a server for the first time, or for a new round.
2. Each check in `admit` lets the call pass, refuses it, or makes it wait.
3. Any rule may change during a wait. So a call that has waited never goes on from where it was.
   `readmit` finds its route in the current index, and it meets every check again.
4. A call remembers what the user has allowed and whether it was counted. So rule 3 never asks the
   same question twice, and never counts a call twice.

A new rule is one more check in `admit`. If it needs the user's answer, it is one more reason in
`_reasons_to_ask`.
"""

from functools import partial

import trio

from mcpd.audit.records import MAX_TEXT
from mcpd.base.errors import McpdError
from mcpd.catalog.listing import ListKind
from mcpd.policy import trifecta
from mcpd.policy.pins import DefinitionKey, DefinitionKind
from mcpd.protocol.messages import Fields
from mcpd.router.calls.call import Call
from mcpd.router.calls.path_arguments import may_hold_paths, unseen_paths
from mcpd.router.conversation import Conversation
from mcpd.router.index import Route
from mcpd.router.questions import consent
from mcpd.router.questions.consent import Consent
from mcpd.router.session import Request
from mcpd.router.units.upstream import Upstream
from mcpd.supervisor.service import UnavailableError

REVOKED = "this client's token has been revoked."


def submit(
    conversation: Conversation, request: Request, kind: ListKind, route: Route, params: Fields
) -> None:
    """Make a call of a routed request, and admit it. `params` are those for the server."""
    request.record_in(route.backend.audit_log, route.name[:MAX_TEXT] if "name" in params else None)
    if route.refusal:  # An allow or deny rule refuses it, or its definition is held.
        request.refuse(route.refusal)
        return
    if "requestState" in params and conversation.suspended_calls.resume(request):
        return
    call = Call(conversation, request, kind, route, params, readmit)
    if "requestState" in params or "inputResponses" in params:
        consents = conversation.continuations.take(route.backend.name, request.method, params)
        if consents is not None:
            call.consents = consents
            call.is_counted = True
    admit(call)


def admit(call: Call) -> None:
    conversation, backend = call.conversation, call.backend
    index = conversation.index

    if index.may_ask or backend.role.is_guarded:
        reasons = _reasons_to_ask(call)
        if reasons:
            call.continue_in_task(_ask_user, call, reasons)
            return

    upstream = backend.ready_for(conversation.caller)
    if upstream is None:
        _wait_for_server(call)
        return

    if upstream.held and _refuse_if_held(call, upstream):
        return
    if may_hold_paths(call.params.get("arguments", b"")) and _wait_for_paths(call, upstream):
        return
    if index.has_rates and _refuse_if_over_rate(call):
        return

    if backend.role not in conversation.history.roles:
        conversation.history.add(backend.role)
    if index.checks_trifecta or backend.role.is_guarded:
        # If this call has itself completed the trifecta, its later rounds need no consent for that.
        call.consents = call.consents.union(_trifecta_reasons(call))
    call.is_counted = True
    call.send(upstream)


def readmit(call: Call) -> None:
    """Route a call again after a wait, and admit it."""
    if not call.request.is_open:
        return
    caller, index = call.conversation.caller, call.conversation.index
    if not caller.is_authorized():
        call.refuse(REVOKED)
        return
    backend = index.backends.get(call.backend.name)
    if backend is None:
        call.refuse(f"{call.backend.name} is no longer served to this client.")
        return
    call.backend = backend
    if index.listings[backend] is None and backend.ready_for(caller) is None:
        _wait_for_server(call)  # An edit has replaced the server, and only a start gives its lists.
        return
    route = index.route_by_own_name(backend, call.kind, call.route.name)
    if route is None:
        call.refuse(f"{backend.name} no longer offers {call.route.name[:200]}.")
    elif route.refusal:
        call.refuse(route.refusal)
    else:
        call.route = route
        admit(call)


# Checks that ask the user


def _reasons_to_ask(call: Call) -> dict[Consent, str]:
    """Return each consent that the call needs and does not have, with the reason to show."""
    reasons = {}
    version = call.backend.version
    if call.route.ask_rule:
        reasons[Consent("rule", version)] = f"You asked to be asked, in {call.route.ask_rule}."
    reasons |= _trifecta_reasons(call)
    return {needed: why for needed, why in reasons.items() if needed not in call.consents}


def _trifecta_reasons(call: Call) -> dict[Consent, str]:
    if call.request.method == "completion/complete":
        return {}
    index, backend = call.conversation.index, call.backend
    if index.checks_trifecta:
        hazard = trifecta.hazard(backend.role, _used_roles(call.conversation))
        return {Consent("trifecta", backend.version): hazard} if hazard else {}
    is_allowed = backend.name in call.conversation.history.allowed
    if index.guards_trifecta and backend.role.is_guarded and not is_allowed:
        hazard = trifecta.guarded_hazard(backend.role, _used_roles(call.conversation))
        return {Consent("guard", backend.version): hazard} if hazard else {}
    return {}


def _used_roles(conversation: Conversation) -> set[trifecta.Role]:
    history = conversation.history
    used_units = {role.unit for role in history.roles}
    # An edit may reveal that a unit has played a part all along, but it cannot take a part back.
    # So each used unit counts both as it was and as it is now.
    current_roles = {
        backend.role
        for backend in conversation.index.listings
        if history.is_unknown or backend.name in used_units
    }
    return history.roles | current_roles


async def _ask_user(call: Call, reasons: dict[Consent, str]) -> None:
    history, unit = call.conversation.history, call.backend.name
    if not any(each.kind == "guard" for each in reasons):
        await _obtain_consent(call, reasons)
        return
    async with history.guard_turn:
        if unit in history.allowed:  # The user has answered for an earlier call meanwhile.
            readmit(call)
        else:
            await _obtain_consent(call, reasons)


async def _obtain_consent(call: Call, reasons: dict[Consent, str]) -> None:
    try:
        call.params = await consent.obtain(call, call.backend.requests, call.params, reasons)
    except McpdError as refusal:
        call.refuse(refusal.cause)
    else:
        if any(each.kind == "guard" for each in reasons):
            call.conversation.history.allow(call.backend.name)
        call.consents = call.consents.union(reasons)
        readmit(call)


# Checks that need the running server


def _wait_for_server(call: Call) -> None:
    call.conversation.use(call.backend)
    call.backend.after_start(call.conversation.caller, partial(_after_start, call), call)


def _after_start(call: Call, failure: UnavailableError | None) -> None:
    was_replaced = call.backend not in call.conversation.index.listings
    if failure and not was_replaced:
        call.request.fail_unsent(call.backend.name, f"{failure} {call.refusal_note}".rstrip())
    else:
        readmit(call)


def _refuse_if_held(call: Call, upstream: Upstream) -> bool:
    """The running server's own listing decides, whichever listing the route came from."""
    if "name" not in call.params:
        return False
    kind: DefinitionKind = "prompt" if call.request.method == "prompts/get" else "tool"
    key = DefinitionKey(kind, call.route.name)
    if key not in upstream.held:
        return False
    call.refuse(key.why_held(call.backend.name))
    return True


def _wait_for_paths(call: Call, upstream: Upstream) -> bool:
    """Ask for the paths in the arguments that the server cannot see, before it fails on them."""
    grants = upstream.instance.grants
    if grants is None or call.are_paths_checked or call.request.method != "tools/call":
        return False
    call.are_paths_checked = True
    paths = unseen_paths(call.params["arguments"], grants.plan, grants.user_home)
    if not paths:
        return False

    async def ask_and_readmit() -> None:
        ask = partial(upstream.needs.ask, caller=call.conversation.caller, call=call)
        await grants.ask_for_arguments(paths, not call.route.is_read_only, ask)
        await upstream.questions.wait_for_new_roots()
        readmit(call)

    call.continue_in_task(ask_and_readmit)
    return True


def _refuse_if_over_rate(call: Call) -> bool:
    """A call that is within the rate is counted."""
    backend = call.backend
    rate = backend.unit.tools.rate
    if rate is None or call.is_counted or call.request.method != "tools/call":
        return False
    wait = backend.rate_limiter.admit(rate, trio.current_time())
    if not wait:
        return False
    call.refuse(f"{backend.name} is limited to {rate} calls; try again in {wait:.1f} s.")
    return True
