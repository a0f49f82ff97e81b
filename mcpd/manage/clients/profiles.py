"""Edits the profiles in mcpd.toml, which give each client its own units and tool filters."""

import glob
from collections.abc import Sequence

from mcpd.base import files
from mcpd.base.paths import Paths
from mcpd.config.editing.config_file import ConfigFile
from mcpd.manage.clients.entries import ToolFilter

_ALL_TOOLS = ToolFilter(None, ())


def open_settings(paths: Paths) -> ConfigFile:
    files.private_folder(paths.config)
    return ConfigFile(paths.settings, may_be_absent=True)


def join(settings: ConfigFile, profile: str, unit: str, tools: ToolFilter = _ALL_TOOLS) -> None:
    table = settings.table(("profiles", profile))
    units = table.get("units", [])
    allow = table.get("allow", ["*"])
    if tools.allow is not None:
        if "*" in allow:  # The other units keep all their tools.
            allow = [f"{each}__*" for each in units]
        allow = [*allow, *_patterns(unit, tools.allow)]
    elif "*" not in allow:
        allow = [*allow, f"{unit}__*"]
    deny = [*table.get("deny", []), *_patterns(unit, tools.deny)]
    _write(settings, profile, [*units, unit], allow, deny)


def leave(settings: ConfigFile, profile: str, unit: str) -> None:
    """Take the unit out of the profile. A profile is deleted with its last unit."""
    table = settings.table(("profiles", profile))
    units = [each for each in table.get("units", []) if each != unit]
    if not units:
        settings.assign(("profiles", profile), None)
        return
    prefix = f"{unit}__"
    allow = [pattern for pattern in table.get("allow", ["*"]) if not pattern.startswith(prefix)]
    deny = [pattern for pattern in table.get("deny", []) if not pattern.startswith(prefix)]
    _write(settings, profile, units, allow, deny)


def _patterns(unit: str, tools: Sequence[str]) -> list[str]:
    return [f"{unit}__{glob.escape(tool)}" for tool in tools]


def _write(
    settings: ConfigFile, profile: str, units: list[str], allow: list[str], deny: list[str]
) -> None:
    def write_list(key: str, values: list[str], default: list[str] | None) -> None:
        distinct = list(dict.fromkeys(values))
        settings.assign(("profiles", profile, key), None if distinct == default else distinct)

    write_list("units", units, default=None)
    write_list("allow", allow, default=["*"])
    write_list("deny", deny, default=[])
