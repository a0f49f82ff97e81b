"""Owns the units and the conversations, and tells each conversation when a unit changes."""

import weakref
from collections.abc import Collection
from pathlib import Path

import trio

from mcpd.approvals.history import HistoryStore
from mcpd.loader.snapshot import Snapshot
from mcpd.protocol.messages import INVALID_PARAMS, RpcError
from mcpd.router.background import Background
from mcpd.router.caller import Caller, ClientView
from mcpd.router.conversation import Conversation
from mcpd.router.index import ViewIndex
from mcpd.router.units.backend import Backend
from mcpd.router.units.registry import UnitRegistry
from mcpd.router.units.transports import TransportFactory, real_transport
from mcpd_sandbox.cgroups import Cgroups


class Router:
    """An endpoint admits a caller, gives its messages to `dispatch.receive`, and dismisses it.

    Every task of the router runs in `nursery`.
    """

    def __init__(
        self,
        snapshot: Snapshot,
        cgroups: Cgroups,
        nursery: trio.Nursery,
        make_transport: TransportFactory = real_transport,
    ) -> None:
        self.conversations: dict[Caller, Conversation] = {}
        self.background = Background(nursery)
        self.histories = HistoryStore(snapshot.system.paths.histories)
        self._indexes = weakref.WeakValueDictionary[object, ViewIndex]()
        self.registry = UnitRegistry(
            snapshot,
            cgroups,
            make_transport,
            self.background,
            self._on_listing_change,
            self._on_units_changed,
        )

    @property
    def user_home(self) -> Path:
        return self.registry.snapshot.system.user

    def check(self, view: ClientView) -> None:
        """Raise RpcError unless the view exists."""
        _check_name("unit", view.unit, self.registry.entries)
        _check_name("profile", view.profile, self.registry.snapshot.settings.profiles)

    def admit(self, caller: Caller) -> Conversation:
        conversation = Conversation(caller, self.registry, self._indexes, self.background)
        self.conversations[caller] = conversation
        return conversation

    def dismiss(self, caller: Caller) -> None:
        """The caller's sessions must be closed first. It need not have been admitted."""
        conversation = self.conversations.pop(caller, None)
        if conversation:
            conversation.close()

    def _on_units_changed(self) -> None:
        for conversation in self.conversations.values():
            conversation.on_units_changed()

    def _on_listing_change(
        self, backend: Backend, announced: str | None, recipients: list[Caller] | None
    ) -> None:
        for caller, conversation in self.conversations.items():
            is_told = recipients is None or caller in recipients
            conversation.on_listing_change(backend, announced if is_told else None)


def _check_name(kind: str, name: str | None, known: Collection[str]) -> None:
    if name is not None and name not in known:
        others = ", ".join(known) or "none; see `mcpd check`"
        raise RpcError(INVALID_PARAMS, f'there is no {kind} "{name}" (known: {others})')
