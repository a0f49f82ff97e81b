"""Writes the audit log. Each unit has its own, so no unit can push out another's records.

A write for each call would be slow, so records are written in batches:

1. A call that has ended, and any event, is written within one interval.
2. A call that is still open is written as "open" within two intervals, and again when it ends.
3. Whoever reads the files or the statistics causes a write first, and so misses nothing. See
   `flush_all` and `AuditLog.totals`.
"""

import math
import time
from collections.abc import Awaitable, Callable
from pathlib import Path

import structlog
import trio

from mcpd.audit.records import MAX_TEXT, AuditEvent, CallRecord, Topic
from mcpd.audit.segments import Segments
from mcpd.audit.statistics import CallStatistics
from mcpd.base.text import one_line
from mcpd.protocol.messages import encode_lines

_FLUSH_INTERVAL = 0.1
_BATCH = 256
_CALL_FILES = 16
_EVENT_FILES = 4
_REPEAT_INTERVAL = 60  # The same egress decision or use of a secret is recorded once in this time.
_MAX_RECENT = 1024

log = structlog.get_logger()

# These logs may hold unwritten records. That includes the log of a unit that was just removed.
_scheduled: set["AuditLog"] = set()


def flush_all() -> None:
    """Write every record that any unit's log still holds."""
    for audit_log in _scheduled:
        audit_log.flush()


class AuditLog:
    def __init__(
        self, folder: Path, unit: str, spawn: Callable[[Callable[[], Awaitable[None]]], None]
    ) -> None:
        self.unit = unit
        self.statistics = CallStatistics()
        self._spawn = spawn
        self._call_files = Segments(folder, "calls")
        self._event_files = Segments(folder, "events")
        self._calls: list[CallRecord] = []
        self._events: list[AuditEvent] = []
        self._recent: dict[object, float] = {}
        self._full_at = _BATCH
        self._is_scheduled = False
        self._is_failing = False

    def begin(self, record: CallRecord) -> None:
        self._calls.append(record)
        if not self._is_scheduled:
            self._schedule()
        elif len(self._calls) >= self._full_at:
            self.flush(time.time() - _FLUSH_INTERVAL)

    def end(self, record: CallRecord, outcome: str, received: int = 0) -> None:
        was_written = record.outcome == "open"
        record.outcome = outcome
        record.received = received
        record.microseconds = int(abs(time.time() - record.time) * 1e6)
        if was_written:
            self.begin(record)

    def totals(self) -> CallStatistics:
        """Return the statistics, with every call that has ended. A flush is what counts calls."""
        if self._calls:
            self.flush(time.time() - _FLUSH_INTERVAL)
        return self.statistics

    def event(self, topic: Topic, outcome: str, detail: str) -> None:
        now = time.time()
        if topic in ("egress", "file", "secret"):
            if abs(now - self._recent.get((outcome, detail), 0)) < _REPEAT_INTERVAL:
                return
            if len(self._recent) >= _MAX_RECENT:
                self._recent.clear()
            self._recent[outcome, detail] = now
        self._events.append(AuditEvent(now, self.unit, topic, outcome, one_line(detail, MAX_TEXT)))
        if not self._is_scheduled:
            self._schedule()

    def _schedule(self) -> None:
        self._is_scheduled = True
        _scheduled.add(self)
        self._spawn(self._flush_until_empty)

    async def _flush_until_empty(self) -> None:
        try:
            while self._calls or self._events:
                began = time.time()
                await trio.sleep(_FLUSH_INTERVAL)
                self.flush(began)
        finally:
            self.flush()
            self._is_scheduled = False
            _scheduled.discard(self)

    def flush(self, cutoff: float = math.inf) -> None:
        """Write the records. Open calls that began after `cutoff` stay, since they may end soon."""
        calls, events = self._calls, self._events
        self._calls, self._events = [], []
        to_write = [each for each in calls if each.outcome]
        self.statistics.count(to_write)
        for record in [each for each in calls if not each.outcome]:
            if record.time > cutoff:
                self._calls.append(record)
            else:
                record.outcome = "open"
                to_write.append(record)
        self._full_at = 2 * len(self._calls) + _BATCH
        try:
            if events:
                self._event_files.append(encode_lines(events), _EVENT_FILES)
            if to_write:
                self._call_files.append(encode_lines(to_write), _CALL_FILES)
            self._is_failing = False
        except OSError as error:  # A full disk must not stop the servers.
            if not self._is_failing:
                log.error("audit records are being lost", unit=self.unit, cause=str(error))
            self._is_failing = True
