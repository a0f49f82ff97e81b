"""A unit's log holds what its servers print, and what mcpd did about them."""

import collections
import contextlib
import datetime
import os
import re
import time
from pathlib import Path

from mcpd.audit.records import Topic
from mcpd.audit.writer import AuditLog
from mcpd.base.files import open_private, private_folder
from mcpd.base.paths import previous_log
from mcpd.base.text import inert, one_line
from mcpd.launcher.hints import Hint
from mcpd.policy.redaction import Redactor
from mcpd.supervisor import abuse_limits

MAX_SIZE = 2 << 20  # A full log is renamed, and one such file is kept.
_TAIL_LINES = 8
_SEARCHED_LINES = 200  # of each chunk
_FRAME = re.compile(r'\s+(at |File "|[~^]+\s*$)|[│╭╰]')
# An indented line is quoted code, or a field of the error.
_ERROR = re.compile(r"(?!\s).{0,80}?(Error|Exception|ERROR|FATAL|\b(error|fatal|panic))\b")
_MAX_HINTS = 8
_MAX_INCIDENTS = 5


class LogFile:
    """Each line starts with a time and a source, so a server cannot forge one of mcpd's."""

    def __init__(self, file: Path) -> None:
        self._file = file

    def write(self, source: str, text: str) -> None:
        prefix = f"{datetime.datetime.now().isoformat(timespec='milliseconds')} {source}: "
        lines = prefix + inert(text.replace("\r\n", "\n").rstrip("\r")).replace("\n", "\n" + prefix)
        with contextlib.suppress(OSError):  # A full disk must not stop the server.
            private_folder(self._file.parent)
            with open(self._file, "ab", opener=open_private) as log:
                log.write(f"{lines}\n".encode())
                if log.tell() > MAX_SIZE:
                    os.replace(self._file, previous_log(self._file))


class UnitLog(LogFile):
    """A unit's log and audit log, and what `status` shows of them."""

    def __init__(self, file: Path, audit_log: AuditLog) -> None:
        super().__init__(file)
        self.audit_log = audit_log
        self.statistics = audit_log.statistics
        self.since = time.time()  # The state last changed at this time.
        self.hints: dict[Hint, None] = {}  # These are the latest hints, oldest first.
        self.incidents = collections.deque[tuple[str, str]](maxlen=_MAX_INCIDENTS)
        self._refusals = abuse_limits.recorded_refusals()

    def record(self, topic: Topic, outcome: str, detail: str) -> None:
        """Add an event to the audit log. `detail` must hold no secret."""
        if topic == "state":
            self.since = time.time()
        # A server could invent host names until its real actions are rotated out of the log.
        if outcome == "refused" and not self._refusals.take(1, time.monotonic()):
            detail = "more than can be listed"
        self.audit_log.event(topic, outcome, detail)

    def incident(self, text: str) -> None:
        self.incidents.append((datetime.datetime.now().isoformat(" ", "seconds"), text))

    def hint(self, hint: Hint) -> None:
        """Keep a hint for `status`. A hint that repeats is logged only once."""
        if hint not in self.hints:
            self.hints = dict.fromkeys([*self.hints, hint][-_MAX_HINTS:])
            self.write("mcpd", str(hint))


class StreamLog:
    """Copies a byte stream to a log by whole lines, and keeps the last few in `tail`."""

    _MAX_LINE = 16 << 10

    def __init__(self, unit_log: UnitLog, source: str, tail: list[str], redact: Redactor) -> None:
        self._redact = redact
        self._tail = tail
        self._unit_log = unit_log
        self._source = source
        self._unfinished = b""

    def feed(self, chunk: bytes) -> None:
        lines, _, self._unfinished = (self._unfinished + chunk).rpartition(b"\n")
        self._write(lines)
        if len(self._unfinished) > 2 * self._MAX_LINE:  # Its end is kept: it may be half a secret.
            clean = self._redact(self._unfinished)
            self._write(clean[: -self._MAX_LINE])
            self._unfinished = clean[-self._MAX_LINE :]

    def finish(self) -> None:
        self._write(self._unfinished)
        self._unfinished = b""

    def _write(self, lines: bytes) -> None:
        if lines.strip():
            text = self._redact(lines).decode(errors="replace")
            self._unit_log.write(self._source, text)
            last = text.rsplit("\n", _SEARCHED_LINES)[-_SEARCHED_LINES:]
            self._tail[:] = worth_quoting([*self._tail, *last])


def worth_quoting(lines: list[str]) -> list[str]:
    """Return the last few lines, without a stack trace's frames, and with the last error line."""
    kept = [line for line in lines if line.strip() and not _FRAME.match(line)]
    last = kept[-_TAIL_LINES:]
    errors = [line for line in kept if _ERROR.match(line)]
    if errors and errors[-1] not in last:
        last[0] = errors[-1]
    return list(filter(None, (one_line(line, 300) for line in last)))
