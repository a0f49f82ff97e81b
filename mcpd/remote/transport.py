"""Runs an instance whose server is at a URL."""

import contextlib
from collections.abc import Callable, Sequence
from pathlib import Path

import trio

from mcpd.audit.records import Topic
from mcpd.config.unit import Unit
from mcpd.confine.site import Site
from mcpd.policy.redaction import AllSecrets, Redactor
from mcpd.remote.access import Access
from mcpd.remote.bearer import Bearer
from mcpd.remote.courier import Courier
from mcpd.remote.errors import RemoteError
from mcpd.remote.grants import Safe
from mcpd.remote.reach import Reach
from mcpd.remote.server import Server
from mcpd.remote.web import Web
from mcpd.secrets.provision import Provision
from mcpd.secrets.store import SecretError
from mcpd.supervisor.instance import Blame, Instance
from mcpd.text import one_line
from mcpd_sandbox.egress.rules import Rule

_FAREWELL = 2  # seconds for the server to hear that its session is over


class Remote:
    """The transport of a unit that has a url."""

    def __init__(
        self,
        name: str,
        unit: Unit,
        workspace: Path | None,
        survey_site: Callable[[], Site],
        secrets: AllSecrets | None = None,
    ) -> None:
        self._name = name
        self._unit = unit
        self._workspace = workspace
        self._survey_site = survey_site
        self._secrets = secrets
        self._reach = Reach.of(name, unit)

    async def __call__(self, instance: Instance) -> None:
        instance.address = str(self._reach.server)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._run, instance)
            await instance.closed.wait()
            if not instance.connected.is_set():  # a secret's source may take minutes
                nursery.cancel_scope.cancel()

    async def _run(self, instance: Instance) -> None:
        name, unit = self._name, self._unit
        instance.redact = redactor = Redactor(self._secrets)

        def record(topic: Topic, outcome: str, detail: str) -> None:
            instance.journal.record(topic, outcome, redactor.text(detail))  # it may name a host

        site = await trio.to_thread.run_sync(self._survey_site, abandon_on_cancel=True)
        provision = Provision(
            name, unit, redactor, lambda text: instance.note(redactor.text(text)), record
        )
        async with contextlib.aclosing(Web(self._reach, site, record)) as web:
            server = Server(name, unit, self._workspace, provision.values, web)
            bearer = Bearer(server, Safe(site.places, name), redactor, record)
            try:
                await provision.fetch_all(site)
                server.check()
                if unit.signs_in:
                    await bearer.load()
            except (SecretError, RemoteError) as error:
                instance.close(Blame.SETUP, one_line(str(error)))
                return
            courier = Courier(instance, Access(server, bearer if unit.signs_in else None))
            async with trio.open_nursery() as nursery:
                provision.keep_fresh(nursery, site)
                await courier.run()
                nursery.cancel_scope.cancel()
            if instance.ending and instance.ending.blame is not Blame.OUTAGE:
                with trio.move_on_after(_FAREWELL), contextlib.suppress(RemoteError):
                    await courier.link.end_session()

    def allow(self, reach: Sequence[Rule]) -> None:
        self._reach.granted = reach

    async def settled(self) -> None:
        """Each request is checked as it is made."""
