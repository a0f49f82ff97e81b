"""The lines of the audit trail. They are stored, so a field may be added but never changed."""

from collections.abc import Callable
from typing import Literal

from msgspec import UNSET, Raw, Struct, UnsetType

MAX_ARGUMENTS = 16 << 10
MAX_TEXT = 300

Topic = Literal["egress", "secret", "state", "pin"]
Recorder = Callable[[Topic, str, str], None]  # takes an event's topic, outcome and detail


class CallRecord(Struct, gc=False):
    time: float  # of its start. With the unit, it identifies a call that is written twice.
    host: str
    workspace: str | None
    unit: str
    method: str
    tool: str | None
    sent: int
    received: int = 0
    microseconds: int = 0
    outcome: str = ""  # docs/monitoring.md lists them
    detail: str | UnsetType = UNSET
    arguments: Raw = UNSET  # type: ignore[assignment]  # Raw cannot be part of a union


class Event(Struct, gc=False):
    time: float
    unit: str
    topic: str
    outcome: str
    detail: str
