"""This module decides what an edit of a unit means for its running servers. It does no I/O."""

import enum
from collections.abc import Collection, Sequence
from pathlib import PurePath

import msgspec

from mcpd.config.unit import Secret, Unit

_LIVE_KEYS = ("description", "network", "tools", "trifecta", "audit", "restart", "start")


class Effect(enum.Enum):
    AMEND = "amend"  # The servers keep running.
    DRAIN = "drain"  # The servers are replaced when their open calls are over.
    STOP = "stop"  # The servers hold a right that has been removed, so they end at once.


def without_live_keys(unit: Unit) -> Unit:
    """Return the unit without the keys that can change while its server runs."""
    blank = Unit(unit.command)
    return msgspec.structs.replace(unit, **{key: getattr(blank, key) for key in _LIVE_KEYS})


def effect(old: Unit, new: Unit | None) -> Effect:
    if new is None or not new.enabled or _removes_rights(old, new):
        return Effect.STOP
    return Effect.AMEND if without_live_keys(old) == without_live_keys(new) else Effect.DRAIN


def without_new_paths(old: Unit, new: Unit, paths: Collection[str]) -> Unit:
    """Return `new` as it would be if the edit had not added grants of these paths."""

    def without(before: Sequence[str], after: Sequence[str]) -> tuple[str, ...]:
        return tuple(path for path in after if path in before or path not in paths)

    read = without(old.files.read, new.files.read)
    write = without(old.files.write, new.files.write)
    files = msgspec.structs.replace(new.files, read=read, write=write)
    return msgspec.structs.replace(new, files=files)


def voids_answers(old: Unit, new: Unit | None) -> bool:
    """Say whether what the user allowed for a session must be asked again after this edit."""
    if new is None or _removes_rights(old, new) or not set(old.reach()) <= set(new.reach()):
        return True
    return (old.command, old.url, old.share) != (new.command, new.url, new.share)


def _removes_rights(old: Unit, new: Unit) -> bool:
    before = old.files
    after = new.files
    return not (
        _covers(after.write, before.write)
        and _covers((*after.read, *after.write), before.read)
        and before.sockets <= after.sockets
        and before.display <= after.display
        and all(_keeps(secret, new.secrets.get(name)) for name, secret in old.secrets.items())
    )


def _covers(grants: Sequence[str], earlier: Sequence[str]) -> bool:
    """Say whether `grants` give all that `earlier` gave."""
    return all(any(holds(PurePath(wide), PurePath(path)) for wide in grants) for path in earlier)


def holds(wide: PurePath, path: PurePath) -> bool:
    """A wider grant leaves out or protects hidden names, such as ~/.ssh and .git."""
    if not path.is_relative_to(wide):
        return False
    return not any(part.startswith(".") for part in path.relative_to(wide).parts)


def _keeps(old: Secret, new: Secret | None) -> bool:
    """Say whether the server may still do all that it could do with the secret."""
    if new is None:
        return False
    if not new.hosts:
        return True
    return bool(old.hosts) and set(old.hosts) <= set(new.hosts)
