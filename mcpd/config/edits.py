"""What an edit of a unit asks of the servers that are running. No I/O."""

import enum
from collections.abc import Sequence
from pathlib import PurePath

import msgspec

from mcpd.config.unit import Secret, Unit

_LIVE = ("description", "network", "tools", "trifecta", "audit", "restart", "start")


class Effect(enum.Enum):
    AMEND = "amend"  # they carry on
    DRAIN = "drain"  # they are replaced once their open calls are over
    STOP = "stop"  # they hold something that has been taken away, so they end at once


def essence(unit: Unit) -> Unit:
    """The unit without what can change under a running server."""
    blank = Unit(unit.command)
    return msgspec.structs.replace(unit, **{key: getattr(blank, key) for key in _LIVE})


def effect(old: Unit, new: Unit | None) -> Effect:
    if new is None or not new.enabled or _narrows(old, new):
        return Effect.STOP
    return Effect.AMEND if essence(old) == essence(new) else Effect.DRAIN


def _narrows(old: Unit, new: Unit) -> bool:
    before, after = old.files, new.files
    return not (
        _covers(after.write, before.write)
        and _covers((*after.read, *after.write), before.read)
        and before.sockets <= after.sockets
        and before.display <= after.display
        and all(_keeps(secret, new.secrets.get(name)) for name, secret in old.secrets.items())
    )


def _covers(grants: Sequence[str], earlier: Sequence[str]) -> bool:
    """A wider grant leaves out or protects hidden names, such as ~/.ssh and .git."""
    return all(any(_holds(PurePath(wide), PurePath(path)) for wide in grants) for path in earlier)


def _holds(wide: PurePath, path: PurePath) -> bool:
    return path.is_relative_to(wide) and all(p[0] != "." for p in path.relative_to(wide).parts)


def _keeps(old: Secret, new: Secret | None) -> bool:
    return new is not None and (not new.hosts or (bool(old.hosts) and {*old.hosts} <= {*new.hosts}))
