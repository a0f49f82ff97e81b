"""Work for one unit that the command does itself, without the daemon: shells and sign-ins."""

import contextlib
import os
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import trio

from mcpd.base.errors import McpdError
from mcpd.base.paths import Paths
from mcpd.config.references import needs_workspace
from mcpd.config.unit import Unit
from mcpd.confine import workspace as workspaces
from mcpd.loader.snapshot import load_snapshot
from mcpd.manage.unit_lookup import unit_named

if TYPE_CHECKING:
    from mcpd.launcher.interactive import InteractiveSandbox
    from mcpd.transports.remote.server import RemoteServer

T = TypeVar("T")


def in_sandbox(
    paths: Paths,
    name: str,
    workspace: str | None,
    report: Callable[[str], None],
    work: Callable[["InteractiveSandbox"], Awaitable[int]],
) -> int:
    """Do `work` in a sandbox like the unit's, and return its exit status. Raises McpdError.

    `report` gets the messages for the user, such as what the sandbox has blocked.
    """
    from mcpd.launcher.interactive import visit
    from mcpd.launcher.launch import LaunchError
    from mcpd.systemd import scope
    from mcpd.systemd.manager import SystemdError

    unit = unit_named(paths, name)
    if unit.url:
        raise McpdError(f"{name} has a url, so it has no sandbox on this machine")
    with contextlib.suppress(SystemdError):  # without a scope, the sandbox has no limits
        scope.enter()
    folder = _workspace_for(paths, name, unit, workspace)
    try:
        return trio.run(visit, load_snapshot(paths).system, name, unit, folder, report, work)
    except LaunchError as error:
        raise McpdError(f"{name} cannot start: {error.cause}", error.fix, error.code) from error


def with_remote_server(
    paths: Paths, name: str, workspace: str | None, work: Callable[["RemoteServer"], Awaitable[T]]
) -> T:
    """Do `work` with the server of a unit that has a url. Raises McpdError."""
    from mcpd.transports.remote.one_off import run_with_server

    unit = unit_named(paths, name)
    folder = _workspace_for(paths, name, unit, workspace)
    try:
        return trio.run(run_with_server, name, unit, folder, load_snapshot(paths).system, work)
    except BaseExceptionGroup as group:
        if group.subgroup(KeyboardInterrupt):
            raise KeyboardInterrupt from None
        raise


def _workspace_for(paths: Paths, name: str, unit: Unit, given: str | None) -> Path | None:
    if not needs_workspace(unit):
        folder = os.path.abspath(given or ".")
        return workspaces.guessed(folder, paths.user.resolve()) if unit.starts_in_project else None
    try:
        return workspaces.named(os.path.abspath(given or "."), paths.user.resolve())
    except ValueError as error:
        raise McpdError(f"{name} cannot start: {error}") from error
