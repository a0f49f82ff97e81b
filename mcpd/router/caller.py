"""Who is calling: an identity with a view and a workspace. It need not be a connection."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from msgspec import Raw

from mcpd.base.text import one_line
from mcpd.protocol.messages import Fields, get
from mcpd.protocol.revisions import MODERN, ClientInfo

if TYPE_CHECKING:
    from mcpd.policy.trifecta import Role
    from mcpd.router.backend import Backend
    from mcpd.router.consent import Ground
    from mcpd.router.index import Index
    from mcpd.router.parking import SuspendedCall
    from mcpd.router.session import Session
    from mcpd.router.tasks import Task


class View(NamedTuple):
    """One unit, a profile, or with neither, every unit."""

    unit: str | None = None
    profile: str | None = None

    @property
    def merged(self) -> bool:
        return self.unit is None


@dataclass(eq=False)
class Watch:
    """A standing wish for notifications: a legacy session's, or one `subscriptions/listen`."""

    send: Callable[[str, Fields], None]
    lists: set[str]  # by capability
    resources: dict[tuple[str, str], str] = field(default_factory=dict)  # (unit, URI): as spelled
    tasks: set[str] = field(default_factory=set)


@dataclass(eq=False)
class Caller:
    view: View
    workspace: Path | None = None
    may_ask_roots: bool = False  # the workspace is only a guess, which the host's roots can better
    client: ClientInfo = field(default_factory=lambda: ClientInfo(MODERN, {}))  # as last heard
    session: Session | None = None  # set by a legacy handshake
    index: Index | None = None
    listed: set[str] = field(default_factory=set)  # capabilities whose lists it may have cached
    backends: set[Backend] = field(default_factory=set)  # those that it has used
    watches: list[Watch] = field(default_factory=list)
    parked: dict[str, SuspendedCall] = field(default_factory=dict)
    tasks: dict[str, Task] = field(default_factory=dict)
    links: dict[str, str] = field(default_factory=dict)  # URIs met in results, with their unit
    used: set[Role] = field(default_factory=set)  # as each unit was when a call went to it
    # Retries that are not new calls, each with what the user has agreed to.
    continuations: list[tuple[bytes, frozenset[Ground]]] = field(default_factory=list)
    is_authorized: Callable[[], bool] = lambda: True  # False once its token is revoked
    has_past: bool = False  # it goes on from a caller that is gone, and may have used any unit
    gone: bool = False
    host: str = ""  # the name that it gives itself
    host_info: Raw | None = None

    def recognise(self, info: Raw) -> None:
        name = get(get({"info": info}, "info", Fields), "name", str)
        self.host, self.host_info = one_line(name or "unknown", 60), info.copy()
