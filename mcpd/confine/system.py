"""The facts about this user and machine that every unit's file policy rests on."""

import contextlib
import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import mcpd
import mcpd_sandbox
from mcpd.base.errors import McpdError
from mcpd.base.json_store import StoreError
from mcpd.base.paths import CA_VARIABLES, Paths
from mcpd.base.symlinks import Resolved, containing, follow, real, real_below
from mcpd.config.references import expand, literal, project_of, references
from mcpd.config.schema import Fault
from mcpd.config.settings import NetworkSettings, Settings, loopback_address
from mcpd.config.unit import Unit
from mcpd.confine import known
from mcpd.confine.writers import Writers, granted_before


class ConfinementError(McpdError):
    """The unit cannot be confined as it is written."""

    def __init__(self, fault: Fault) -> None:
        super().__init__(fault.cause, fault.fix)
        self.fault = fault


@dataclass(frozen=True)
class SystemPaths:
    """All paths but `search_path` are real ones."""

    paths: Paths
    user: Path
    network: NetworkSettings
    allows_mounts_only: bool
    http_ports: tuple[int, ...]  # as the settings have them; no sandbox reaches these
    search_path: tuple[str, ...]
    sealed: frozenset[Path]  # no grant reaches these
    secret_files: frozenset[Path]
    key_stores: Mapping[Path, Path]  # each with the path by which the user knows it
    installation: frozenset[Path]  # no grant writes to these
    anchors: frozenset[Path]  # links by which mcpd finds its own files
    executed: frozenset[Path]  # the session runs what is in these
    configuration: frozenset[Path]  # settings that lie outside mcpd's folders; no grant writes them
    units: Mapping[str, Unit]
    writers: Writers
    workspace_links: tuple[Resolved, ...] = ()  # the ways by which clients reach their projects

    @classmethod
    def read(cls, paths: Paths, settings: Settings, units: Mapping[Path, Unit | None]) -> Self:
        """`units` has each unit file, with None for one that is not valid."""
        user = real(paths.user)
        valid = {file.stem: unit for file, unit in units.items() if unit}
        writers = _writers(paths, user, valid.values())
        search_path = _search_path(paths.user, settings)
        secret_files = frozenset(_unless_planted(_secret_files(paths, valid.values()), writers))
        own = [paths.units, paths.settings, paths.state, paths.cache, paths.socket]
        # A unit file may be a link into a folder of dotfiles that some unit is granted.
        own += filter(os.path.islink, units)
        code = [Path(package.__path__[0]) for package in (mcpd, mcpd_sandbox)]
        code += [Path(sys.prefix), Path(sys.base_prefix)]
        executed = [*map(real, search_path)]
        executed += [real_below(user, name) for name in known.EXECUTED_AT_HOME]
        return cls(
            paths=paths,
            user=user,
            network=settings.network,
            allows_mounts_only=settings.weaker_file_protection,
            http_ports=(loopback_address(settings.http.listen).port,) if settings.http else (),
            search_path=search_path,
            sealed=frozenset(map(real, [*own, *_services(user)])) | secret_files,
            secret_files=secret_files,
            key_stores={
                _key_store(name, user, writers): paths.user / name for name in known.KEY_STORES
            },
            installation=frozenset(map(real, code)),
            anchors=frozenset(
                link for path in own + code if path.exists() for link in follow(path).links
            ),
            executed=frozenset(executed),
            configuration=_outside_settings([paths.settings, *units], settings, user),
            units=valid,
            writers=writers,
        )


def _search_path(user: Path, settings: Settings) -> tuple[str, ...]:
    folders = [expand(literal(folder), user, None) for folder in settings.path]
    folders += filter(os.path.isabs, os.environ.get("PATH", "").split(":"))
    folders += [str(user / ".local/bin"), *known.SYSTEM_PATH]
    return tuple(dict.fromkeys(folders))


def _secret_files(paths: Paths, units: Iterable[Unit]) -> Iterator[Path]:
    for unit in units:
        for secret in unit.secrets.values():
            if secret.file:
                yield Path(expand(secret.file, paths.user, None))


def _services(user: Path) -> list[Path]:
    """Where programs take orders: the buses, and the mcpd of the usual folders, if this is not."""
    folders = [*known.BUSES, user / ".local/state/mcpd", user / ".config/mcpd/units"]
    runtime = os.environ.get("XDG_RUNTIME_DIR")
    if runtime:
        folders.append(Path(runtime, "bus"))
    return folders


def _outside_settings(files: list[Path], settings: Settings, user: Path) -> frozenset[Path]:
    # An editor saves by replacing the file, so it is the folder that has to be protected.
    folders = [real(file).parent for file in files if file.is_symlink()]
    folders = [folder for folder in folders if not containing(user, [folder])]
    authorities = filter(None, (settings.network.ca_file, *map(os.environ.get, CA_VARIABLES)))
    return frozenset([*folders, *(real(os.path.expanduser(file)) for file in authorities)])


def _writers(paths: Paths, user: Path, units: Iterable[Unit]) -> Writers:
    written: list[Path] = []
    projects = set()
    for unit in units:
        fixed = (grant for grant in unit.files.write if not references(grant))
        written += (Path(expand(grant, paths.user, None)) for grant in fixed)
        projects.add(project_of(unit, paths.user))
    try:
        earlier = granted_before(paths)
    except StoreError:
        earlier = frozenset([user])  # without the record, any folder may have been granted
    # A grant that leads through a planted link is refused, so it makes nothing writable.
    first_guess = Writers(user, earlier | set(map(real, written)))
    granted = earlier | set(_unless_planted(written, first_guess))
    return Writers(user, granted, frozenset(filter(None, projects)))


def _unless_planted(paths: Iterable[Path], writers: Writers) -> Iterator[Path]:
    """The real paths. A planted link could aim at /usr, and so stop every unit."""
    for path in paths:
        with contextlib.suppress(OSError):
            resolved = follow(path)
            if not writers.planted_link(resolved):
                yield resolved.real


def _key_store(name: str, user: Path, writers: Writers) -> Path:
    """Where a key store really is, unless a server could have redirected it."""
    plain, found = user / name, real_below(user, name)
    if found != plain and writers.server_folder(real(plain.parent)):
        return real(plain.parent) / plain.name
    return found
