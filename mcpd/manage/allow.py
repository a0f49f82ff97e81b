"""`mcpd allow`: adds grants to a unit's file, and leaves the rest of its text as it is."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from mcpd.base.errors import McpdError
from mcpd.base.paths import Paths
from mcpd.config.references import WORKSPACE
from mcpd.confine.exposure import Fact, exposure
from mcpd.loader.snapshot import load_snapshot
from mcpd.loader.unit_edits import grant_of, write_grants
from mcpd.manage import daemon_client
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

    system = load_snapshot(paths).system
    after = write_grants(
        paths.unit_file(name),
        system,
        hosts=hosts,
        read=[_as_grant(path, paths.user) for path in read],
        write=[_as_grant(path, paths.user) for path in write],
    )
    daemon_client.reload_if_running(paths)

    known = set(exposure(before, system))
    new_facts = [fact for fact in exposure(after, system) if fact not in known]
    return AddedGrants(before != after, new_facts)


def _as_grant(path: str, user: Path) -> str:
    if path.startswith(WORKSPACE):
        return path
    return grant_of(Path(os.path.abspath(os.path.expanduser(path))), user)
