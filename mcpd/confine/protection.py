"""How a unit's file rights are enforced: by the file broker, or by mounts where it cannot run."""

import os
from collections.abc import Collection, Iterable
from pathlib import Path

from mcpd.base.symlinks import containing, real
from mcpd.config.schema import Fault
from mcpd.config.unit import Unit
from mcpd.confine import known
from mcpd.confine.layout import Layout, lay_out
from mcpd.confine.rights import FileRights
from mcpd.confine.system import ConfinementError, SystemPaths
from mcpd_sandbox.broker import listening
from mcpd_sandbox.broker.rules import Rules


def can_use_broker(rights: FileRights, system: SystemPaths) -> bool:
    """False if the unit is to run without it. Raises ConfinementError if it must not."""
    obstacle = listening.obstacle()
    if obstacle and rights.granted and not system.allows_mounts_only:
        cause = f"its file grants need the file broker, but {obstacle.cause}"
        fix = f"{obstacle.fix}; or accept less with `weaker_file_protection = true` in mcpd.toml"
        raise ConfinementError(Fault(("files",), cause, fix))
    return obstacle is None


def layout_for_broker(rights: FileRights, runtime: Collection[Path], user: Path) -> Layout:
    """Everything is read-only, since the broker makes the changes.

    Hidden folders are covered as well, because a lookup can slip past the broker.
    """
    folders = [*filter(Path.exists, rights.granted), *runtime]  # a granted file may be a new one
    hidden = [path for path in rights.hidden if containing(path, folders) and path.is_dir()]
    return lay_out(read=folders, write=(), hide=[*hidden, user], guard=())


def rules_for_broker(
    unit: Unit, rights: FileRights, runtime: Collection[Path], system: SystemPaths
) -> Rules:
    granted = rights.granted
    with_keys = (path for path in rights.named if containing(path, system.key_stores))
    return Rules(
        read=_texts(rights.read),
        write=_texts(rights.write),
        files=_texts(path for path in granted if not path.is_dir()),
        named=_texts(rights.named),
        with_keys=_texts(with_keys),
        hidden=_texts(path for path in rights.hidden if containing(path, granted)),
        protected=_texts(path for path in rights.protected if containing(path, rights.write)),
        protected_names=tuple(sorted(known.EXECUTED)),
        key_files=known.KEY_FILES.pattern,
        dependency_folders=tuple(known.PACKAGE_FOLDERS),
        outside_sockets=unit.files.sockets or unit.files.display,
        runtime=_texts(runtime),
    )


def layout_of_mounts(rights: FileRights, runtime: Collection[Path], user: Path) -> Layout:
    """The weaker way. It covers only what exists at the start, at the top of each grant."""
    tops = [entry for folder in rights.granted if folder.is_dir() for entry in folder.iterdir()]
    keys = [entry for entry in tops if known.is_key_file(entry) and entry.is_file()]
    executed = [entry for entry in tops if entry.name in known.EXECUTED]
    hidden = {user, *rights.hidden, *map(real, keys)} - rights.named
    protected = {*rights.protected, *map(real, executed)} - (rights.named & rights.write)
    return lay_out(
        read=[*rights.read, *runtime],
        write=rights.write,
        hide=filter(os.path.lexists, hidden),
        guard=filter(os.path.lexists, protected),
    )


def _texts(paths: Iterable[Path]) -> tuple[str, ...]:
    return tuple(sorted(map(str, paths)))
