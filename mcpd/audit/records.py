"""The records of the audit log. They are stored, so a field may be added but never changed."""

from collections.abc import Callable
from typing import Literal

from msgspec import UNSET, Raw, Struct, UnsetType

MAX_ARGUMENTS = 16 << 10
MAX_TEXT = 300

Topic = Literal["egress", "file", "secret", "state", "pin"]
Recorder = Callable[[Topic, str, str], None]  # It takes an event's topic, outcome and detail.


class CallRecord(Struct, gc=False):
    """A slow call is written twice: as "open", and when it ends. Both have the same `time`."""

    time: float  # when the call began
    host: str  # the client's name
    workspace: str | None
    unit: str
    method: str
    tool: str | None
    sent: int
    received: int = 0
    microseconds: int = 0
    outcome: str = ""  # docs/monitoring.md lists the outcomes.
    detail: str | UnsetType = UNSET
    arguments: Raw = UNSET  # type: ignore[assignment]  # Raw cannot be part of a union


class AuditEvent(Struct, gc=False):
    time: float
    unit: str
    topic: str
    outcome: str
    detail: str
