"""Something that a running server lacks, and that the user could grant."""

from collections.abc import Awaitable, Callable
from typing import Literal, NamedTuple


class Need(NamedTuple):
    """mcpd has worked out every field. Only the name in `subject` comes from the server."""

    kind: Literal["read", "write", "host"]
    subject: str  # A real path, or a host as a unit would name it.
    can_be_kept: bool = True  # Whether `always` may write it to the unit.
    risk: str | None = None  # If there is one, the user can grant this only in a terminal.
    is_read_only: bool = False  # A read grant holds the path, so a wider write grant is no yes.


# Returns whether the need is granted. It may wait for the user.
AskForGrant = Callable[[Need], Awaitable[bool]]
