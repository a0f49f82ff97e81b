"""Decides which of a sandbox's connections are worth a question, and asks it.

1. The lookup of an ungranted name gets a placeholder address. So nothing leaves the machine, and
   the connection that follows gives the host and the port for one question.
2. A question is asked only while somebody waits for the server, and only if a yes could help.
3. The lookup is answered after a pause. A call that ends meanwhile did not need the host.
4. Whatever is not asked about is refused as if there were no questions.
"""

import contextlib
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

import trio

from mcpd.launcher import routine_hosts
from mcpd.policy.needs import AskForGrant, Need
from mcpd_sandbox.egress.ports import loopback_listeners
from mcpd_sandbox.egress.rules import LOCALHOST, PUBLIC, HostRule, Target

_BROWSERS = ("chrom", "headless_shell", "msedge", "brave", "firefox")  # These start process names.
# A resolver is not reached by a grant. The C library and Go use the others to sort addresses.
_UNASKED_PORTS = 0, 9, 53, 65535
_PAUSE = 1  # seconds; a resolver waits five for its answer


@dataclass(frozen=True)
class HostQuestions:
    """The way from one sandbox to the user."""

    ask_for_grant: AskForGrant
    is_starting: Callable[[], bool]
    open_calls: Callable[[], Collection[object]]
    redact: Callable[[str], str]

    async def is_worth_an_address(self, name: str, pid: int) -> bool:
        """Return whether the start or a call seems to wait for the lookup of an ungranted name."""
        if not self._may_ask_about(name, pid):
            return False
        earlier = list(self.open_calls())
        await trio.sleep(_PAUSE)
        still_open = set(map(id, self.open_calls()))
        return self.is_starting() or not still_open.isdisjoint(map(id, earlier))

    def _may_ask_about(self, host: str, pid: int) -> bool:
        """`pid` is a process of the sandbox."""
        if not (self.is_starting() or self.open_calls()):
            return False
        if host == PUBLIC:  # In a grant, that name would mean every host.
            return False
        if routine_hosts.is_background(host) or self.redact(host) != host:
            return False
        if routine_hosts.is_release_host(host):
            return not self.is_starting()
        return not (routine_hosts.is_browser_default(host) and _runs_browser(pid))

    async def ask(self, target: Target, rules: Sequence[HostRule], pid: int) -> bool:
        """Return whether the user grants a target that could be reached if `rules` allowed it."""
        if target.port in _UNASKED_PORTS or not self._may_ask_about(target.host, pid):
            return False
        public = [rule for rule in rules if rule.host == PUBLIC]
        if any(rule.covers(Target(target.host, None)) for rule in public):
            return False
        if target.host == LOCALHOST:
            is_gateways = any(target.port in rule.ports for rule in public)
            inside = await trio.to_thread.run_sync(loopback_listeners, pid)
            if target.port in inside and not is_gateways:
                return False
        return await self.ask_for_grant(Need("host", str(target)))


def _runs_browser(pid: int) -> bool:
    for file in Path(f"/proc/{pid}/root/proc").glob("[0-9]*/comm"):
        with contextlib.suppress(OSError):
            if file.read_text(errors="replace").startswith(_BROWSERS):
                return True
    return False
