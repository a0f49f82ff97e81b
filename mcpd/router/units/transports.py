"""Chooses how a unit's servers are reached: in a sandbox, or over HTTP."""

from collections.abc import Callable
from pathlib import Path

from mcpd.config.unit import Unit
from mcpd.launcher.launch import LaunchContext
from mcpd.transports.interface import ServerTransport
from mcpd.transports.stdio import StdioTransport

TransportFactory = Callable[[str, Unit, Path | None, LaunchContext], ServerTransport]


def real_transport(
    name: str, unit: Unit, workspace: Path | None, context: LaunchContext
) -> ServerTransport:
    if unit.url is None:
        return StdioTransport(name, unit, workspace, context)
    # The HTTP client takes 5 MB, so it is loaded only when a unit needs it.
    from mcpd.transports.remote.transport import RemoteTransport

    return RemoteTransport(name, unit, workspace, context.read_system, context.secrets)
