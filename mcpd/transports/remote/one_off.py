"""This module lets a command, and not the daemon, talk to a remote server."""

import contextlib
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TypeVar

import httpx2

from mcpd.base.errors import McpdError
from mcpd.base.text import one_line
from mcpd.config.unit import Unit
from mcpd.confine.system import SystemPaths
from mcpd.policy.redaction import Redactor
from mcpd.secrets.provision import InstanceSecrets
from mcpd.secrets.store import SecretError
from mcpd.transports.remote.allowed_hosts import AllowedHosts
from mcpd.transports.remote.errors import DeniedError, RemoteError
from mcpd.transports.remote.http_client import HttpClient
from mcpd.transports.remote.server import RemoteServer

T = TypeVar("T")


async def run_with_server(
    name: str,
    unit: Unit,
    workspace: Path | None,
    system: SystemPaths,
    work: Callable[[RemoteServer], Awaitable[T]],
) -> T:
    """Run `work` with the unit's secrets. Raises DeniedError, with the secrets redacted."""
    redactor = Redactor()
    secrets = InstanceSecrets(name, unit, redactor, lambda _: None, _unrecorded)
    async with contextlib.aclosing(
        HttpClient(AllowedHosts.of(name, unit), system, _unrecorded)
    ) as http:
        server = RemoteServer(name, unit, workspace, secrets.values, http)
        try:
            await secrets.fetch_all(system)
            server.check()
            return await work(server)
        except* (RemoteError, SecretError, httpx2.InvalidURL) as errors:
            first = errors.exceptions[0]
    error = first if isinstance(first, McpdError) else McpdError(str(first))
    cause = one_line(redactor.text(error.cause))
    raise DeniedError(cause, one_line(redactor.text(error.fix)), error.code)


def _unrecorded(*_: str) -> None:
    """Only the daemon writes the audit log."""
