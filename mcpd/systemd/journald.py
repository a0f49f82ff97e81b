"""Sends entries to systemd's journal, with fields that `journalctl` can match on."""

import os
import syslog
from collections.abc import Mapping

from mcpd.systemd.activation import send_datagram

_SOCKET = "/run/systemd/journal/socket"
_PRIORITIES = {"debug": syslog.LOG_DEBUG, "info": syslog.LOG_INFO, "warning": syslog.LOG_WARNING}


def is_stderr_connected() -> bool:
    """The variable alone proves nothing, because a shell can inherit it from the desktop."""
    stderr = os.fstat(2)
    return os.environ.get("JOURNAL_STREAM") == f"{stderr.st_dev}:{stderr.st_ino}"


def send(level: str, message: str, details: Mapping[str, object]) -> None:
    fields = {
        "MESSAGE": message,
        "PRIORITY": _PRIORITIES.get(level, syslog.LOG_ERR),
        "SYSLOG_IDENTIFIER": "mcpd",
        **{f"MCPD_{name.upper()}": value for name, value in details.items()},
    }
    send_datagram(_SOCKET, b"".join(_field(name, str(value)) for name, value in fields.items()))


def _field(name: str, value: str) -> bytes:
    """This is the form with a length, in which a value cannot forge another field."""
    data = value.encode(errors="replace")
    return b"%s\n%s%s\n" % (name.encode(), len(data).to_bytes(8, "little"), data)
