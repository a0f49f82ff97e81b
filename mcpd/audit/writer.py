"""Writes one unit's audit trail. Each unit has its own, so none can crowd out another's."""

import time
from collections.abc import Awaitable, Callable
from pathlib import Path

import structlog
import trio

from mcpd.audit.records import MAX_TEXT, CallRecord, Event, Topic
from mcpd.audit.segments import Segments
from mcpd.audit.statistics import CallStatistics
from mcpd.base.text import one_line
from mcpd.protocol.messages import encode_lines

_PERIOD = 0.1  # a call that is still open is written within two of these
_BATCH = 256
_CALL_FILES = 16
_EVENT_FILES = 4
_QUIET = 60  # seconds for which an egress decision or a secret's use is not repeated
_MAX_RECENT = 1024

log = structlog.get_logger()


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
        self._events: list[Event] = []
        self._recent: dict[object, float] = {}
        self._full_at = _BATCH
        self._is_due = self._is_failing = False

    def begin(self, record: CallRecord) -> None:
        self._calls.append(record)
        if not self._is_due:
            self._schedule()
        elif len(self._calls) >= self._full_at:
            self._flush(time.time() - _PERIOD)

    def end(self, record: CallRecord, outcome: str, received: int = 0) -> None:
        was_written, record.outcome, record.received = record.outcome, outcome, received
        record.microseconds = int(abs(time.time() - record.time) * 1e6)
        if was_written:
            self.begin(record)

    def totals(self) -> CallStatistics:
        """Calls are counted as they are written, in batches, which costs each far less."""
        if self._calls:
            self._flush(time.time() - _PERIOD)
        return self.statistics

    def event(self, topic: Topic, outcome: str, detail: str) -> None:
        now = time.time()
        if topic in ("egress", "secret"):
            if abs(now - self._recent.get((outcome, detail), 0)) < _QUIET:
                return
            if len(self._recent) >= _MAX_RECENT:
                self._recent.clear()
            self._recent[outcome, detail] = now
        self._events.append(Event(now, self.unit, topic, outcome, one_line(detail, MAX_TEXT)))
        if not self._is_due:
            self._schedule()

    def _schedule(self) -> None:
        self._is_due = True
        self._spawn(self._flush_while_due)

    async def _flush_while_due(self) -> None:
        try:
            while self._calls or self._events:
                began = time.time()
                await trio.sleep(_PERIOD)
                self._flush(began)
        finally:
            self._flush(float("inf"))
            self._is_due = False

    def _flush(self, patience: float) -> None:
        """Write all but the open calls that began after `patience`, which may end any moment."""
        calls, events = self._calls, self._events
        ready = [each for each in calls if each.outcome]
        self._calls, self._events = [], []
        self.statistics.count(ready)
        for record in [each for each in calls if not each.outcome]:
            if record.time > patience:
                self._calls.append(record)
            else:
                record.outcome = "open"
                ready.append(record)
        self._full_at = 2 * len(self._calls) + _BATCH
        try:
            if events:
                self._event_files.append(encode_lines(events), _EVENT_FILES)
            if ready:
                self._call_files.append(encode_lines(ready), _CALL_FILES)
            self._is_failing = False
        except OSError as error:  # a full disk must not stop the servers
            if not self._is_failing:
                log.error("audit records are being lost", unit=self.unit, cause=str(error))
            self._is_failing = True
