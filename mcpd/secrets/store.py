"""What `mcpd secret set` keeps. A private file lists them all, and holds those not in a keyring."""

import contextlib
import datetime
import os
import subprocess
import sys
from collections.abc import Iterator
from typing import Literal

import msgspec

from mcpd.base import files
from mcpd.base.errors import McpdError
from mcpd.base.paths import Paths
from mcpd.secrets import keyring

MAX_SIZE = 64 << 10
PATIENCE = 120  # a person may have to unlock something
SIGN_IN = "sign-in"  # the name of a remote unit's tokens; no unit can declare it


class SecretError(McpdError):
    """Its text says what the user can do, and never holds a value."""


class Kept(msgspec.Struct, frozen=True, omit_defaults=True):
    changed: datetime.datetime
    value: str | None = None  # None if the keyring has it


class _SecretsFile(msgspec.Struct):
    format: Literal[1]
    units: dict[str, dict[str, Kept]]


def clean(content: bytes) -> str:
    """A value as typed, piped or saved, without the line end that comes with that."""
    if len(content) > MAX_SIZE:
        raise SecretError(f"it is over {MAX_SIZE >> 10} KiB")
    try:
        value = content.decode("utf-8-sig").rstrip("\r\n")
    except UnicodeDecodeError:
        raise SecretError("it is not UTF-8 text") from None
    if not value or "\0" in value:
        raise SecretError("it holds a NUL character" if value else "it is empty")
    return value


class SecretStore:
    """Methods may block on the keyring. They raise SecretError, and leave a damaged file alone."""

    def __init__(self, paths: Paths) -> None:
        self._file = paths.secrets
        # A home of its own holds everything, and the keyring's items are the usual home's.
        self._may_use_keyring = paths.home is None

    def all(self) -> dict[str, dict[str, Kept]]:
        try:
            return msgspec.json.decode(self._file.read_bytes(), type=_SecretsFile).units
        except FileNotFoundError:
            return {}
        except (OSError, msgspec.DecodeError) as error:
            fix = "restore it, or delete it and set the secrets again"
            raise SecretError(f"cannot read {self._file}: {error}; {fix}") from error

    def at_hand(self) -> Iterator[tuple[str, str, str]]:
        """Unit, name and value of each secret that can be read without asking the keyring."""
        for unit, secrets in self.all().items():
            for name, kept in secrets.items():
                # A remote server chooses its own tokens, so they must not alter others' results.
                if kept.value is not None and name != SIGN_IN:
                    yield unit, name, kept.value

    def get(self, unit: str, name: str) -> str:
        kept = self.all().get(unit, {}).get(name)
        if kept and kept.value is not None:
            return kept.value
        if kept and (found := _keyring("get", unit, name, keyring.NO_ITEM)) is not None:
            return clean(found)
        raise SecretError(f"it is not set; fix: run `mcpd secret set {unit} {name}`")

    def set(self, unit: str, name: str, value: str) -> Kept:
        with self._editing() as units:
            in_keyring = (
                self._may_use_keyring
                and "DBUS_SESSION_BUS_ADDRESS" in os.environ
                and _keyring("set", unit, name, keyring.NO_KEYRING, value) is not None
            )
            kept = Kept(datetime.datetime.now(datetime.UTC), None if in_keyring else value)
            units.setdefault(unit, {})[name] = kept
        return kept

    def remove(self, unit: str, name: str) -> None:
        with self._editing() as units:
            if name not in units.get(unit, {}):
                raise SecretError(f"{unit} has no secret {name}; see `mcpd secret list`")
            if units[unit].pop(name).value is None:
                _keyring("remove", unit, name, keyring.NO_ITEM)

    @contextlib.contextmanager
    def _editing(self) -> Iterator[dict[str, dict[str, Kept]]]:
        with files.locked(self._file):
            yield (units := self.all())
            stored = _SecretsFile(1, {unit: kept for unit, kept in units.items() if kept})
            files.replace(self._file, msgspec.json.encode(stored))


def _keyring(verb: str, unit: str, name: str, harmless: int, value: str = "") -> bytes | None:
    """What the keyring gives, or None if it ends with the `harmless` status."""
    command = [sys.executable, "-I", "-m", keyring.__name__, verb, f"{unit}/{name}"]
    try:
        done = subprocess.run(
            command, input=value.encode(), capture_output=True, timeout=PATIENCE, check=False
        )
    except subprocess.TimeoutExpired:
        raise SecretError("the keyring did not answer; fix: unlock it") from None
    if done.returncode not in (0, harmless):
        said = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise SecretError(f"{said}; fix: log in to the desktop and unlock its keyring")
    return None if done.returncode else done.stdout
