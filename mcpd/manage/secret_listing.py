"""Says where each secret comes from. No value is read."""

from typing import NamedTuple

from mcpd.base.paths import Paths
from mcpd.loader.snapshot import load_snapshot
from mcpd.secrets.store import SIGN_IN, SecretStore


class ListedSecret(NamedTuple):
    unit: str
    name: str
    source: str


def list_secrets(paths: Paths) -> list[ListedSecret]:
    """List the secrets that units declare, and also stored ones that no unit uses."""
    sources: dict[tuple[str, str], str] = {}
    from_store = set()  # what the units would take from the store
    for unit_name, loaded in load_snapshot(paths).units.items():
        if loaded.unit is None:
            continue
        if loaded.unit.signs_in:
            from_store.add((unit_name, SIGN_IN))
        for name, secret in loaded.unit.secrets.items():
            if secret.command:
                sources[unit_name, name] = "command"
            elif secret.file:
                sources[unit_name, name] = "file"
            else:
                sources[unit_name, name] = "not set"
                from_store.add((unit_name, name))
    for unit_name, stored in SecretStore(paths).all().items():
        for name, entry in stored.items():
            place = "store" if entry.value else "keyring"
            if (unit_name, name) in from_store:
                sources[unit_name, name] = place
            else:
                sources.setdefault((unit_name, name), f"{place}, unused")
    return sorted(ListedSecret(unit, name, source) for (unit, name), source in sources.items())
