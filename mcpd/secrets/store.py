"""This is the store behind `mcpd secret`.

A private file lists every secret. It also holds the values that are not in the desktop keyring.
"""

import contextlib
import datetime
import os
import subprocess
import sys
from collections.abc import Iterator
from typing import Literal

import msgspec

from mcpd.base.errors import McpdError
from mcpd.base.json_store import JsonStore, StoreError
from mcpd.base.paths import Paths
from mcpd.secrets import keyring

MAX_SIZE = 64 << 10
FETCH_TIMEOUT = 120  # A person may have to unlock something.
SIGN_IN = "sign-in"  # A remote unit's tokens have this name, which no unit can declare.


class SecretError(McpdError):
    """A secret cannot be fetched or stored. The error never holds the secret's value."""


class StoredSecret(msgspec.Struct, frozen=True, omit_defaults=True):
    changed: datetime.datetime
    value: str | None = None  # This is None if the keyring has the value.


class _SecretsFile(msgspec.Struct):
    format: Literal[1]
    units: dict[str, dict[str, StoredSecret]]


def clean(content: bytes) -> str:
    """Decode a value that was typed, piped or saved, and remove its line end."""
    if len(content) > MAX_SIZE:
        raise SecretError(f"it is over {MAX_SIZE >> 10} KiB")
    try:
        value = content.decode("utf-8-sig").rstrip("\r\n")
    except UnicodeDecodeError:
        raise SecretError("it is not UTF-8 text") from None
    if not value:
        raise SecretError("it is empty")
    if "\0" in value:
        raise SecretError("it holds a NUL character")
    return value


class SecretStore:
    """Methods may wait for the keyring. They raise SecretError, and keep an unreadable file."""

    def __init__(self, paths: Paths) -> None:
        self._file = JsonStore(
            paths.secrets,
            _SecretsFile,
            lambda: _SecretsFile(1, {}),
            "delete it and set the secrets again",
        )
        # With --home, everything is in that folder. The keyring's items belong to the usual home.
        self._may_use_keyring = paths.home is None

    def all(self) -> dict[str, dict[str, StoredSecret]]:
        with _as_secret_errors():
            return self._file.read().units

    def values_in_file(self) -> Iterator[tuple[str, str, str]]:
        """Yield the unit, name and value of each secret that is not in the keyring."""
        for unit, secrets in self.all().items():
            for name, kept in secrets.items():
                # A remote server chooses its own tokens, so they must not alter others' results.
                if kept.value is not None and name != SIGN_IN:
                    yield unit, name, kept.value

    def get(self, unit: str, name: str) -> str:
        kept = self.all().get(unit, {}).get(name)
        if kept and kept.value is not None:
            return kept.value
        if kept:
            found = _keyring("get", unit, name, keyring.NO_ITEM)
            if found is not None:
                return clean(found)
        raise SecretError("it is not set", f"run `mcpd secret set {unit} {name}`")

    def set(self, unit: str, name: str, value: str) -> StoredSecret:
        with self._editing() as units:
            in_keyring = (
                self._may_use_keyring
                and "DBUS_SESSION_BUS_ADDRESS" in os.environ
                and _keyring("set", unit, name, keyring.NO_KEYRING, value) is not None
            )
            kept = StoredSecret(datetime.datetime.now(datetime.UTC), None if in_keyring else value)
            units.setdefault(unit, {})[name] = kept
        return kept

    def remove(self, unit: str, name: str) -> None:
        with self._editing() as units:
            if name not in units.get(unit, {}):
                raise SecretError(f"{unit} has no secret {name}", "see `mcpd secret list`")
            if units[unit].pop(name).value is None:
                _keyring("remove", unit, name, keyring.NO_ITEM)

    @contextlib.contextmanager
    def _editing(self) -> Iterator[dict[str, dict[str, StoredSecret]]]:
        with _as_secret_errors(), self._file.editing() as content:
            yield content.units
            content.units = {unit: secrets for unit, secrets in content.units.items() if secrets}


@contextlib.contextmanager
def _as_secret_errors() -> Iterator[None]:
    try:
        yield
    except StoreError as error:
        raise SecretError(error.cause, error.fix, error.code) from error


def _keyring(verb: str, unit: str, name: str, harmless: int, value: str = "") -> bytes | None:
    """Return what the keyring prints, or None if it ends with the `harmless` status."""
    command = [sys.executable, "-I", "-m", keyring.__name__, verb, f"{unit}/{name}"]
    try:
        done = subprocess.run(
            command, input=value.encode(), capture_output=True, timeout=FETCH_TIMEOUT, check=False
        )
    except subprocess.TimeoutExpired:
        raise SecretError("the keyring did not answer", "unlock it") from None
    if done.returncode not in (0, harmless):
        last_line = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise SecretError(last_line, "log in to the desktop and unlock its keyring")
    return None if done.returncode else done.stdout
