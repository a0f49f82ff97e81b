"""The facts about this user and machine that every unit's file policy rests on."""

import functools
import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import mcpd
import mcpd_sandbox
from mcpd.config.references import expand, literal, references
from mcpd.config.schema import Fault
from mcpd.config.settings import Network, Settings, loopback_address
from mcpd.config.unit import Unit
from mcpd.confine import known
from mcpd.confine.paths import follow, real, real_below
from mcpd.places import Places


class Refused(Exception):
    """The unit cannot be confined as it is written."""

    def __init__(self, fault: Fault) -> None:
        super().__init__(f"{fault.cause}; fix: {fault.fix}")
        self.fault = fault


@dataclass(frozen=True)
class Site:
    """All paths but `search_path` are real ones."""

    places: Places
    user: Path
    network: Network
    http_ports: tuple[int, ...]  # as the settings have them; no sandbox reaches these
    search_path: tuple[str, ...]
    sealed: frozenset[Path]  # no grant reaches these
    secret_files: frozenset[Path]
    key_stores: Mapping[Path, Path]  # each with the path by which the user knows it
    installation: frozenset[Path]  # no grant writes to these
    anchors: frozenset[Path]  # links by which mcpd finds its own files
    executed: frozenset[Path]
    write_grants: tuple[str, ...]  # of every unit, as written

    @functools.cached_property
    def server_writable(self) -> frozenset[Path]:
        """Any unit's server may have planted links in these."""
        fixed = (grant for grant in self.write_grants if not references(grant))
        return frozenset(real(expand(grant, self.places.user, None)) for grant in fixed)

    @classmethod
    def survey(cls, places: Places, settings: Settings, units: Mapping[Path, Unit | None]) -> Self:
        user, real_user = places.user, real(places.user)
        folders = [
            *(expand(literal(folder), user, None) for folder in settings.path),
            *filter(os.path.isabs, os.environ.get("PATH", "").split(":")),
            *(str(user / ".local/bin"), *known.SYSTEM_PATH),
        ]
        # A unit file may be a link into a folder of dotfiles that some unit is granted.
        own = [places.units, places.settings, places.state, places.cache, places.socket]
        own += filter(os.path.islink, units)
        sealed = [*own, *known.BUSES, user / ".local/state/mcpd", user / ".config/mcpd/units"]
        secret_files = [
            real(expand(secret.file, user, None))
            for unit in filter(None, units.values())
            for secret in unit.secrets.values()
            if secret.file
        ]
        sealed += secret_files
        if runtime := os.environ.get("XDG_RUNTIME_DIR"):
            sealed.append(Path(runtime, "bus"))
        code = [Path(package.__path__[0]) for package in (mcpd, mcpd_sandbox)]
        code += map(Path, (sys.prefix, sys.base_prefix))
        return cls(
            places=places,
            user=real_user,
            network=settings.network,
            http_ports=(loopback_address(settings.http.listen).port,) if settings.http else (),
            search_path=tuple(dict.fromkeys(folders)),
            sealed=frozenset(map(real, sealed)),
            secret_files=frozenset(secret_files),
            key_stores={real_below(real_user, name): user / name for name in known.KEY_STORES},
            installation=frozenset(map(real, code)),
            anchors=frozenset(
                link for path in own + code if path.exists() for link in follow(path).links
            ),
            executed=frozenset(real(user / folder) for folder in folders)
            | {real_below(real_user, name) for name in known.EXECUTED_AT_HOME},
            write_grants=tuple(g for unit in units.values() if unit for g in unit.files.write),
        )
