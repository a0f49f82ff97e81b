"""The profile that gives a host its own set of units, with its own tool filters."""

import glob
from collections.abc import Sequence

from mcpd.manage.clients.entries import Filter
from mcpd.manage.clients.file import HostFile

EVERYTHING = Filter(None, ())


def join(settings: HostFile, profile: str, unit: str, tools: Filter = EVERYTHING) -> None:
    table = settings.table(("profiles", profile))
    units, allow = table.get("units", []), table.get("allow", ["*"])
    if tools.allow is not None and "*" in allow:
        allow = [f"{each}__*" for each in units]
    if "*" not in allow:
        allow = [*allow, *([f"{unit}__*"] if tools.allow is None else _named(unit, tools.allow))]
    deny = [*table.get("deny", []), *_named(unit, tools.deny)]
    _write(settings, profile, [*units, unit], allow, deny)


def leave(settings: HostFile, profile: str, unit: str) -> None:
    """A profile goes with its last unit."""
    table = settings.table(("profiles", profile))
    if units := [each for each in table.get("units", []) if each != unit]:
        allow, deny = (
            [pattern for pattern in patterns if not pattern.startswith(f"{unit}__")]
            for patterns in (table.get("allow", ["*"]), table.get("deny", []))
        )
        _write(settings, profile, units, allow, deny)
    else:
        settings.assign(("profiles", profile), None)


def _named(unit: str, tools: Sequence[str]) -> list[str]:
    return [f"{unit}__{glob.escape(tool)}" for tool in tools]


def _write(
    settings: HostFile, profile: str, units: list[str], allow: list[str], deny: list[str]
) -> None:
    for key, values, default in ("units", units, None), ("allow", allow, ["*"]), ("deny", deny, []):
        distinct = list(dict.fromkeys(values))
        settings.assign(("profiles", profile, key), None if distinct == default else distinct)
