"""Reaches a remote server from a command, rather than from the daemon."""

import contextlib
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TypeVar

import httpx2

from mcpd.base.text import one_line
from mcpd.config.unit import Unit
from mcpd.confine.system import SystemPaths
from mcpd.policy.redaction import Redactor
from mcpd.secrets.provision import Provision
from mcpd.secrets.store import SecretError
from mcpd.transports.remote.errors import DeniedError, RemoteError
from mcpd.transports.remote.http_client import HttpClient
from mcpd.transports.remote.reach import Reach
from mcpd.transports.remote.server import RemoteServer

T = TypeVar("T")


async def run_errand(
    name: str,
    unit: Unit,
    workspace: Path | None,
    system: SystemPaths,
    work: Callable[[RemoteServer], Awaitable[T]],
) -> T:
    """Do `work` with the unit's secrets. Raises DeniedError, with the secrets redacted."""
    redactor = Redactor()
    provision = Provision(name, unit, redactor, lambda _: None, _unrecorded)
    async with contextlib.aclosing(HttpClient(Reach.of(name, unit), system, _unrecorded)) as web:
        server = RemoteServer(name, unit, workspace, provision.values, web)
        try:
            await provision.fetch_all(system)
            server.check()
            return await work(server)
        except* (RemoteError, SecretError, httpx2.InvalidURL) as errors:
            cause = one_line(redactor.text(str(errors.exceptions[0])))
    raise DeniedError(cause)


def _unrecorded(*_: str) -> None:
    """The audit trail is the daemon's to write."""
