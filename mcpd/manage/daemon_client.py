"""How a command talks to the daemon: with control requests, or as an MCP client.

Each request has its own connection. Every function raises McpdError if the daemon cannot be
reached or refuses the request.

A request may rightly take any time, so none has a deadline. While an answer is late, a ping on a
second connection shows whether the daemon is busy or stuck. The daemon drops a control request
whose sender has gone, so a request that failed here is not carried out later.
"""

import contextlib
import json
import select
import socket
from typing import Any

from mcpd import __version__
from mcpd.base import address
from mcpd.base.errors import Code, McpdError
from mcpd.base.paths import Paths
from mcpd.connect import shim
from mcpd.daemon import instance_lock

Json = dict[str, Any]

PING_TIMEOUT = 10  # seconds, for a daemon that was already running
_STARTUP_TIMEOUT = 60  # seconds, for a daemon that may still be starting
_PING_INTERVAL = 1  # seconds

_CLIENT_META = {
    "io.modelcontextprotocol/protocolVersion": "2026-07-28",
    "io.modelcontextprotocol/clientCapabilities": {},
    "io.modelcontextprotocol/clientInfo": {"name": "mcpd", "version": __version__},
}


def control(paths: Paths, verb: str, **params: object) -> Json:
    """Send a control request and return its result. Start the daemon if it is not running."""
    if connection := address.connect(paths.home):
        return _control(paths, connection, verb, params, PING_TIMEOUT)
    return _control(paths, address.connect_or_start(paths.home), verb, params, _STARTUP_TIMEOUT)


def control_if_running(paths: Paths, verb: str, **params: object) -> Json | None:
    """Send a control request and return its result, or None if no daemon is running."""
    connection = address.connect(paths.home)
    if connection is None:
        return None
    return _control(paths, connection, verb, params, PING_TIMEOUT)


def reload_if_running(paths: Paths) -> None:
    """Make a running daemon apply the edited files before this returns."""
    control_if_running(paths, "reload")


def ping(paths: Paths, timeout: float) -> bool:
    """Return whether a daemon is running. Raise if it does not answer within `timeout`."""
    connection = address.connect(paths.home)
    if connection is None:
        return False
    with connection, contextlib.suppress(ConnectionError):  # a stuck daemon does not hang up
        _send(connection, "mcpd/ping", {})
        if not _is_readable(connection, timeout):
            raise _stuck(paths)
    return True


def mcp_request(
    paths: Paths, view: Json, workspace: str | None, method: str, **params: object
) -> Json:
    """Send one MCP request as a client. `view` may name a "unit" or a "profile"."""
    ping(paths, PING_TIMEOUT)  # attaching to a stuck daemon would wait for ever
    with shim.attach(paths.home, view | shim.workspace_hints(workspace)) as connection:
        _send(connection, method, {"_meta": _CLIENT_META, **params})
        reply = _receive(connection)
    if "error" in reply:
        # A server may have written the message. The bar shows that its lines are not mcpd's.
        cause = reply["error"]["message"].replace("\n", "\n  | ")
        if reply["error"].get("data") == {"code": Code.UNKNOWN_TOOL}:
            raise McpdError(cause, code=Code.UNKNOWN_TOOL)
        raise McpdError(cause)
    result: Json = reply["result"]
    return result


def _control(
    paths: Paths, connection: socket.socket, verb: str, params: Json, timeout: float
) -> Json:
    with connection:
        _send(connection, f"mcpd/{verb}", params)
        _wait_for_reply(paths, connection, timeout)
        reply = _receive(connection)
    if "error" in reply:
        raise _control_error(reply["error"])
    result: Json = reply["result"]
    return result


def _control_error(error: Json) -> McpdError:
    report = error.get("data")  # an ErrorReport
    if report is None:
        return McpdError(error["message"])
    try:
        code = Code(report["code"])
    except ValueError:  # the daemon is newer than this command
        code = Code.FAILED
    return McpdError(report["cause"], report["fix"], code)


def _wait_for_reply(paths: Paths, connection: socket.socket, timeout: float) -> None:
    while not _is_readable(connection, _PING_INTERVAL):
        if ping(paths, timeout):
            continue
        # The daemon takes no connections, because it is starting or stopping.
        if not _is_readable(connection, _STARTUP_TIMEOUT) and not ping(paths, timeout):
            raise _stuck(paths)


def _is_readable(connection: socket.socket, timeout: float) -> bool:
    readable, _, _ = select.select([connection], [], [], timeout)
    return bool(readable)


def _send(connection: socket.socket, method: str, params: Json) -> None:
    request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
    connection.sendall(json.dumps(request).encode() + b"\n")


def _receive(connection: socket.socket) -> Json:
    """Return the reply. Notifications that come before it are skipped."""
    with connection.makefile("rb") as lines:
        for line in lines:
            message: Json = json.loads(line)
            if "result" in message or "error" in message:
                return message
    raise McpdError("the daemon closed the connection", "read `mcpd logs`")


def _stuck(paths: Paths) -> McpdError:
    cause = "the daemon does not answer: it is frozen or stuck"
    return McpdError(cause, instance_lock.how_to_kill(paths), Code.DAEMON_STUCK)
