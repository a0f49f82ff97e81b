"""This module fetches the secrets of one instance, gives them to it, and renews them.

1. A secret that is bound to hosts never enters the sandbox. The server gets a placeholder, and the
   gateway gets a Credential that holds the value.
2. Any other secret is given as it is, in a variable or in a file.
3. The instance's transport or sandbox owns this object, and closes it when the server ends.
"""

import contextlib
import os
import time
from collections.abc import Callable
from pathlib import Path

import trio

from mcpd.audit.records import Recorder
from mcpd.config.unit import Unit
from mcpd.confine.known import SECRET_FILES
from mcpd.confine.system import SystemPaths
from mcpd.policy.redaction import Redactor
from mcpd.secrets import sources
from mcpd.secrets.store import SecretError
from mcpd_sandbox.egress.credentials import Credential, placeholder_for
from mcpd_sandbox.egress.rules import HostRule

_RENEW_AT = 0.8  # A secret is renewed after this part of its lifetime.
_MAX_SLEEP = 30  # trio's clock stands still during a suspend, and a credential's does not.


async def _sleep_until(wall_time: float) -> None:
    left = wall_time - time.time()
    while left > 0:
        await trio.sleep(min(left, _MAX_SLEEP))
        left = wall_time - time.time()


class InstanceSecrets:
    def __init__(
        self,
        name: str,
        unit: Unit,
        redactor: Redactor,
        note: Callable[[str], None],
        record: Recorder,
    ) -> None:
        self.credentials: dict[str, Credential] = {}
        self._name = name
        self._secrets = unit.secrets
        self._is_remote = bool(unit.url)
        self._redactor = redactor
        self._note = note
        self._record = record
        self.values: dict[str, str] = {}
        self._folder: int | None = None

    async def fetch_all(self, system: SystemPaths) -> dict[str, str]:
        """Return what the server gets for each secret: its value, a placeholder or a path.

        Raises SecretError.
        """
        for name in self._secrets:
            await self._fetch(name, system)
        return {
            name: str(SECRET_FILES / name) if secret.as_file else self._shown(name)
            for name, secret in self._secrets.items()
        }

    async def _fetch(self, name: str, system: SystemPaths) -> None:
        secret = self._secrets[name]
        value = await sources.fetch(self._name, name, secret, system, self._note)
        self.values[name] = value
        self._redactor.everyone.learn(self._name, name, value)
        # If a bound secret were redacted from its own server's output, that would confirm a guess.
        if self._is_remote or not secret.hosts:
            self._redactor.learn(name, value)
        self._record("secret", "fetched" if secret.hosts else "given", name)
        if name in self.credentials:
            self.credentials[name].value = value
        elif secret.hosts:
            self.credentials[name] = Credential(
                value,
                placeholder_for(value),
                list(map(HostRule.parse, secret.hosts)),
                secret.header,
                secret.query,
                lambda host: self._record(
                    "secret", "sent", self._redactor.text(f"{name} to {host}")
                ),
                self_signed=secret.self_signed,
            )

    def _shown(self, name: str) -> str:
        return self.credentials[name].placeholder if name in self.credentials else self.values[name]

    def deliver_files(self, pid: int) -> None:
        """Write into the sandbox's own tmpfs, so that nothing is left when the sandbox ends."""
        wanted = [name for name, secret in self._secrets.items() if secret.as_file]
        if wanted:
            self._folder = os.open(Path(f"/proc/{pid}/root{SECRET_FILES}"), os.O_DIRECTORY)
            for name in wanted:
                self._write(name)

    def _write(self, name: str) -> None:
        # The server can write there too, so the draft must be new and cannot be a link.
        draft = f".{os.urandom(8).hex()}"
        made = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=self._folder)
        with open(made, "w", encoding="utf-8") as file:
            file.write(self._shown(name))
        os.rename(draft, name, src_dir_fd=self._folder, dst_dir_fd=self._folder)

    def keep_fresh(self, nursery: trio.Nursery, system: SystemPaths) -> None:
        for name, secret in self._secrets.items():
            if secret.lifetime:
                nursery.start_soon(self._renew, name, secret.lifetime, system)

    async def _renew(self, name: str, lifetime: float, system: SystemPaths) -> None:
        due = time.time() + lifetime * _RENEW_AT
        while True:
            await _sleep_until(due)
            due = time.time() + min(lifetime / 20, _MAX_SLEEP)  # This applies if renewal fails.
            try:
                await self._fetch(name, system)
                if self._secrets[name].as_file:
                    self._write(name)
                due = time.time() + lifetime * _RENEW_AT
            except (SecretError, OSError) as error:
                self._note(f"keeping the last {name} for now: {error}")

    def close(self) -> None:
        if self._folder is not None:
            with contextlib.suppress(OSError):
                os.close(self._folder)
