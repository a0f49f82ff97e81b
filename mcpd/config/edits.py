"""What an edit of a unit asks of the servers that are running. No I/O."""

import enum

import msgspec

from mcpd.config.unit import Unit

_LIVE = ("description", "network", "tools", "restart", "start")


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
        {*before.write} <= {*after.write}
        and {*before.read} <= {*after.read, *after.write}
        and before.sockets <= after.sockets
        and before.display <= after.display
        and all(new.secrets.get(name) == secret for name, secret in old.secrets.items())
    )
