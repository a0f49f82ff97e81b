"""Gets a delegated cgroup for a daemon that systemd did not start.

A login shell's cgroup belongs to root, and a client's cgroup holds the client. So the daemon can
set no limits in either. In its own scope, it also outlives the terminal or the client.
"""

import os
import urllib.parse

from jeepney import DBusAddress, DBusErrorResponse, MatchRule, message_bus, new_method_call
from jeepney.io.blocking import DBusConnection, open_dbus_connection
from jeepney.wrappers import unwrap_msg

from mcpd.systemd.manager import SystemdError, runtime_folder

_MANAGER = DBusAddress(
    "/org/freedesktop/systemd1", "org.freedesktop.systemd1", "org.freedesktop.systemd1.Manager"
)
_BUS_TIMEOUT = 10
_UNLIMITED = 2**64 - 1


def enter() -> None:
    """Move this process into a new scope, which ends with it. Raises SystemdError."""
    address = "unix:path=" + urllib.parse.quote(os.fsencode(runtime_folder() / "bus"))
    try:
        with open_dbus_connection(address, auth_timeout=_BUS_TIMEOUT) as bus:
            outcome = _start(bus, f"mcpd-{os.getpid()}.scope")
    except (OSError, ValueError, DBusErrorResponse) as error:
        raise SystemdError(f"{address}: {error}") from error
    if outcome != "done":
        raise SystemdError(f"its job ended as {outcome}")


def _start(bus: DBusConnection, name: str) -> str:
    properties = [
        ("Description", ("s", "mcpd, the service manager for MCP servers")),
        ("PIDs", ("au", [os.getpid()])),
        ("Delegate", ("b", True)),
        ("TasksMax", ("t", _UNLIMITED)),
        ("CollectMode", ("s", "inactive-or-failed")),
    ]
    request = new_method_call(
        _MANAGER, "StartTransientUnit", "ssa(sv)a(sa(sv))", (name, "fail", properties, [])
    )
    # The reply only queues a job. The process has moved when that job is gone.
    job_removed = MatchRule(type="signal", interface=_MANAGER.interface, member="JobRemoved")
    job_removed.add_arg_condition(2, name)
    with bus.filter(job_removed) as signals:
        for call in message_bus.AddMatch(job_removed), request:
            unwrap_msg(bus.send_and_get_reply(call, timeout=_BUS_TIMEOUT))
        *_, outcome = bus.recv_until_filtered(signals, timeout=_BUS_TIMEOUT).body
    return str(outcome)
