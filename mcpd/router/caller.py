"""Who a client is, and how mcpd reaches it. A caller can outlive any one connection."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Protocol

from msgspec import Raw

from mcpd.approvals.history import History
from mcpd.base.text import one_line
from mcpd.protocol.messages import Fields, Message, get
from mcpd.protocol.revisions import MODERN, ClientInfo


class ClientView(NamedTuple):
    """The units that a client sees: one unit, a profile, or every unit if it names neither."""

    unit: str | None = None
    profile: str | None = None

    @property
    def merged(self) -> bool:
        return self.unit is None


class Channel(Protocol):
    """A way to the client. A request's channel gets its response, or else `abandon`."""

    def send(self, message: Message) -> None: ...
    def abandon(self) -> None: ...


class LegacySession(Protocol):
    """Only a legacy client can be told or asked something outside a request of its own."""

    def notify(self, method: str, params: Fields) -> None: ...
    async def ask(self, method: str, params: Fields, channel: Channel | None = None) -> Fields: ...


@dataclass(eq=False)
class Watch:
    """The notifications that a legacy session or one `subscriptions/listen` has asked for."""

    send: Callable[[str, Fields], None]
    lists: set[str]  # These are capability names, such as "tools".
    # Each key is a unit and its own URI. The value is that URI as the client spelled it.
    resources: dict[tuple[str, str], str] = field(default_factory=dict)
    tasks: set[str] = field(default_factory=set)  # These are public ids.


class Caller:
    """Every layer reads a caller's fields, and only its own methods change them.

    `may_ask_roots` means that the workspace is a guess, which the client's roots may replace.
    Callers with the same `history` count as one for the trifecta.
    `is_authorized` returns False once the client's token is revoked.
    """

    def __init__(
        self,
        view: ClientView,
        workspace: Path | None = None,
        *,
        may_ask_roots: bool = False,
        history: History | None = None,
        is_authorized: Callable[[], bool] = lambda: True,
    ) -> None:
        self.view = view
        self.workspace = workspace
        self.may_ask_roots = may_ask_roots
        self.history = history or History()
        self.is_authorized = is_authorized
        self.client = ClientInfo(MODERN, {})
        self.session: LegacySession | None = None
        self.watches: list[Watch] = []
        self.is_asked_by_mcpd = False  # A rule may make mcpd ask this client for consent.
        self.is_gone = False
        self.name = ""  # The client chooses this name, and the audit log shows it.
        self.name_source: Raw | None = None

    def set_client(self, client: ClientInfo, session: LegacySession | None = None) -> None:
        self.client = client
        self.session = session

    def set_name(self, info: Raw) -> None:
        name = get(get({"info": info}, "info", Fields), "name", str)
        self.name = one_line(name or "unknown", 60)
        self.name_source = info.copy()

    def set_asked_by_mcpd(self, is_asked: bool) -> None:
        self.is_asked_by_mcpd = is_asked

    def settle_workspace(self, root: Path | None) -> None:
        """Take the folder that the client's roots gave, or else keep the guess for good."""
        self.workspace = root or self.workspace
        self.may_ask_roots = False

    def add_watch(self, watch: Watch) -> None:
        self.watches.append(watch)

    def remove_watch(self, watch: Watch) -> None:
        if not self.is_gone:
            self.watches.remove(watch)

    def leave(self) -> None:
        self.is_gone = True
        self.watches.clear()
