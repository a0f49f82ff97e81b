"""`mcpd allow`: adds grants to a unit's file, and leaves the rest of its text as it is."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from mcpd.base.errors import McpdError
from mcpd.base.paths import Paths
from mcpd.config.references import WORKSPACE, literal
from mcpd.confine import grants
from mcpd.confine.exposure import Fact, exposure
from mcpd.loader.snapshot import load_snapshot
from mcpd.manage import daemon_client
from mcpd.manage.clients.config_file import ConfigFile
from mcpd.manage.preview import parse_unit
from mcpd.manage.unit_lookup import unit_named


class AddedGrants(NamedTuple):
    is_changed: bool
    facts: list[Fact]  # What the unit can do now, and could not do before.


def add_grants(
    paths: Paths, name: str, hosts: Sequence[str], read: Sequence[str], write: Sequence[str]
) -> AddedGrants:
    """Add all the grants or none, and have a running daemon apply them. Raises McpdError."""
    before = unit_named(paths, name)
    if before.url and (read or write):
        raise McpdError(f"{name} has a url, so no grant can show it a file of this machine")

    file = ConfigFile(paths.unit_file(name))
    _extend(file, "network", "allow", hosts)
    _extend(file, "files", "read", [_as_grant(path, paths.user) for path in read])
    _extend(file, "files", "write", [_as_grant(path, paths.user) for path in write])
    after = parse_unit(name, file.text)
    system = load_snapshot(paths).system
    grants.resolve(after, system, None)  # This raises if a sandbox would refuse a grant.
    file.save()
    daemon_client.reload_if_running(paths)

    known = set(exposure(before, system))
    new_facts = [fact for fact in exposure(after, system) if fact not in known]
    return AddedGrants(before != after, new_facts)


def _extend(file: ConfigFile, table: str, key: str, wanted: Sequence[str]) -> None:
    present = file.table((table,)).get(key, [])
    missing = [entry for entry in dict.fromkeys(wanted) if entry not in present]
    if missing:
        file.assign((table, key), present + missing)


def _as_grant(path: str, user: Path) -> str:
    if path.startswith(WORKSPACE):
        return path
    absolute = Path(os.path.abspath(os.path.expanduser(path)))
    if absolute.is_relative_to(user):
        return literal(str("~" / absolute.relative_to(user)))
    return literal(str(absolute))
