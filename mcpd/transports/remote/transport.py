"""This module runs an instance whose server is at a URL."""

import contextlib
from collections.abc import Callable, Sequence
from pathlib import Path

import trio

from mcpd.audit.records import Topic
from mcpd.base.text import one_line
from mcpd.config.unit import Unit
from mcpd.confine.system import SystemPaths
from mcpd.policy.redaction import AllSecrets, Redactor
from mcpd.secrets.provision import InstanceSecrets
from mcpd.secrets.store import SecretError
from mcpd.supervisor.instance import FailureKind, Instance
from mcpd.transports.remote.allowed_hosts import AllowedHosts
from mcpd.transports.remote.authorizer import Authorizer
from mcpd.transports.remote.bearer import Bearer
from mcpd.transports.remote.errors import RemoteError
from mcpd.transports.remote.http_client import HttpClient
from mcpd.transports.remote.sender import HttpSender
from mcpd.transports.remote.server import RemoteServer
from mcpd.transports.remote.token_store import TokenStore
from mcpd_sandbox.egress.rules import HostRule

_END_SESSION_TIMEOUT = 2


class RemoteTransport:
    """This is the transport of a unit that has a url."""

    def __init__(
        self,
        name: str,
        unit: Unit,
        workspace: Path | None,
        read_system: Callable[[], SystemPaths],
        secrets: AllSecrets | None = None,
    ) -> None:
        self._name = name
        self.unit = unit
        self._workspace = workspace
        self._read_system = read_system
        self._secrets = secrets
        self._allowed = AllowedHosts.of(name, unit)

    async def __call__(self, instance: Instance) -> None:
        instance.address = str(self._allowed.server)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._run, instance)
            await instance.closed.wait()
            if not instance.connected.is_set():  # A secret's source may take minutes.
                nursery.cancel_scope.cancel()

    async def _run(self, instance: Instance) -> None:
        name = self._name
        unit = self.unit
        redactor = Redactor(self._secrets)
        instance.redact = redactor

        def record(topic: Topic, outcome: str, detail: str) -> None:
            instance.unit_log.record(topic, outcome, redactor.text(detail))  # It may name a host.

        system = await trio.to_thread.run_sync(self._read_system, abandon_on_cancel=True)
        secrets = InstanceSecrets(
            name, unit, redactor, lambda text: instance.note(redactor.text(text)), record
        )
        async with contextlib.aclosing(HttpClient(self._allowed, system, record)) as http:
            server = RemoteServer(name, unit, self._workspace, secrets.values, http)
            bearer = Bearer(server, TokenStore(system.paths, name), redactor, record)
            try:
                await secrets.fetch_all(system)
                server.check()
                if unit.signs_in:
                    await bearer.load()
            except (SecretError, RemoteError) as error:
                instance.close(FailureKind.SETUP, one_line(str(error)), error=error)
                return
            sender = HttpSender(instance, Authorizer(server, bearer if unit.signs_in else None))
            async with trio.open_nursery() as nursery:
                secrets.keep_fresh(nursery, system)
                await sender.run()
                nursery.cancel_scope.cancel()
            if instance.exit_reason and instance.exit_reason.kind is not FailureKind.OUTAGE:
                with trio.move_on_after(_END_SESSION_TIMEOUT), contextlib.suppress(RemoteError):
                    await sender.session.end_session()

    def allow(self, reach: Sequence[HostRule]) -> None:
        self._allowed.granted = reach

    async def settled(self) -> None:
        """New rules apply at once, because each request is checked when it is made."""
