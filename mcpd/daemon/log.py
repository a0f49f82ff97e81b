"""Writes the daemon's own log to a file for `mcpd logs`, and to the journal or the terminal."""

import datetime
import os
import sys
from pathlib import Path
from typing import NoReturn

import structlog
from structlog.typing import EventDict

from mcpd.base.text import one_line
from mcpd.supervisor.unit_log import LogFile
from mcpd.systemd import journald

_logfmt = structlog.processors.LogfmtRenderer(bool_as_flag=False)


def configure(file: Path, *, detached: bool) -> None:
    """A `detached` daemon has no terminal."""
    log_file = LogFile(file)
    to_journal = journald.is_stderr_connected()
    console = structlog.dev.ConsoleRenderer(
        colors=sys.stderr.isatty() and not os.environ.get("NO_COLOR"),
        exception_formatter=structlog.dev.plain_traceback,
    )

    def write(_: object, level: str, event: EventDict) -> NoReturn:
        text = _as_text(event)
        log_file.write(level, text)
        if to_journal:
            journald.send(level, text, event)
        elif not detached:
            now = datetime.datetime.now().isoformat(timespec="milliseconds")
            line = console(None, level, {**event, "level": level, "timestamp": now})
            print(line, file=sys.stderr)
        raise structlog.DropEvent

    structlog.configure(processors=[_sanitize, structlog.processors.format_exc_info, write])


def _sanitize(_: object, __: str, event: EventDict) -> EventDict:
    """A value may quote a server, so it must not be able to forge a line or steer a terminal."""
    return {k: one_line(v) if isinstance(v, str) else v for k, v in event.items() if v is not None}


def _as_text(event: EventDict) -> str:
    details = dict(event)
    message = details.pop("event")
    traceback = details.pop("exception", "")
    return f"{message} {_logfmt(None, '', details)}\n{traceback}".strip()
