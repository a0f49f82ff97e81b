"""The daemon's own log: a file for `mcpd logs`, and also the journal or the terminal."""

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
    kept, to_journal = LogFile(file), journald.takes_stderr()
    console = structlog.dev.ConsoleRenderer(
        colors=sys.stderr.isatty() and not os.environ.get("NO_COLOR"),
        exception_formatter=structlog.dev.plain_traceback,
    )

    def write(_: object, level: str, event: EventDict) -> NoReturn:
        kept.write(level, text := _as_text(event))
        if to_journal:
            journald.send(level, text, event)
        elif not detached:
            now = datetime.datetime.now().isoformat(timespec="milliseconds")
            print(
                console(None, level, {**event, "level": level, "timestamp": now}), file=sys.stderr
            )
        raise structlog.DropEvent

    structlog.configure(processors=[_disarm, structlog.processors.format_exc_info, write])


def _disarm(_: object, __: str, event: EventDict) -> EventDict:
    """Values may quote a server."""
    return {k: one_line(v) if isinstance(v, str) else v for k, v in event.items() if v is not None}


def _as_text(event: EventDict) -> str:
    details = dict(event)
    what, traceback = details.pop("event"), details.pop("exception", "")
    return f"{what} {_logfmt(None, '', details)}\n{traceback}".strip()
