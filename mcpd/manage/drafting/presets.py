"""The presets. Each is a unit file in `units/` with a [preset] table, which a draft leaves out."""

import functools
import re
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec
import tomlkit

from mcpd.config import toml
from mcpd.manage.drafting.launch import Launch
from mcpd.packages import launchers
from mcpd.packages.archived import runs_installed

_PACKAGE = Path(__file__).parents[2]
# The wheel has the folder inside the package, and a checkout has it beside the package.
_FOLDER = _PACKAGE / "units" if (_PACKAGE / "units").is_dir() else _PACKAGE.parent / "units"


class PresetHints(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The keys of the [preset] table."""

    packages: tuple[str, ...] = ()  # These packages of the same registry need the same grants.
    programs: tuple[str, ...] = ()  # The server has one of these names once it is installed.
    prefer: tuple[str, ...] = ()  # This command is used instead, if its program is on PATH.
    paths: Literal["read", "write"] = "read"  # The server needs this access to the given paths.
    folders: str | None = None  # The server takes its folders as "arguments", or by this option.
    optional: tuple[str, ...] = ()  # The server also works without these secrets.
    files: tuple[str, ...] = ()  # These are copied from `units/files/` into its private home.
    note: str | None = None  # The user is told this when the unit is added.


class Preset(NamedTuple):
    name: str
    description: str
    package: launchers.Package | None  # None for a remote server, or a program in no package.
    hints: PresetHints
    text: str

    @property
    def files(self) -> dict[str, Path]:
        return {name: _FOLDER / "files" / name for name in self.hints.files}

    def document(self) -> tomlkit.TOMLDocument:
        """Return a new, editable copy of the unit, with its comments."""
        document = tomlkit.parse(self.text)
        document.pop("preset", None)
        return document


@functools.cache
def all_presets() -> dict[str, Preset]:
    return _load_all(_FOLDER)


@functools.cache
def recognised_servers() -> dict[str, Preset]:
    """Return the grants of servers that mcpd knows but does not offer. Most are archived."""
    return _load_all(_FOLDER / "recognised")


def _load_all(folder: Path) -> dict[str, Preset]:
    return {file.stem: _load(file) for file in sorted(folder.glob("*.toml"))}


def _load(file: Path) -> Preset:
    text = file.read_text()
    keys = toml.parse(text)
    invocation = launchers.parse(keys["command"]) if "command" in keys else None
    package = invocation.package if invocation else None
    hints = msgspec.convert(keys.get("preset", {}), PresetHints)
    return Preset(file.stem, keys["description"], package, hints, text)


def recognise(launch: Launch) -> Preset | None:
    """Return the preset of the very server that `launch` starts."""
    for preset in (*all_presets().values(), *recognised_servers().values()):
        # A preset with files describes its server only as it runs with those files.
        if not preset.files and _starts(launch, preset):
            return preset
    return None


def _starts(launch: Launch, preset: Preset) -> bool:
    invocation = launch.invocation
    package = preset.package
    names = (package.name, *preset.hints.packages) if package else ()
    if invocation is None:
        return runs_installed(launch.command, names, preset.hints.programs)
    if package is None or package.manager != invocation.package.manager:
        return False
    return invocation.package.name in names


def resembling(words: list[str]) -> Preset | None:
    """Return a preset that one of the words suggests, as the name of an image may."""
    parts: set[str] = set()
    for word in map(str.lower, words):
        if "mcp" in word and "=" not in word:
            parts.update(re.split(r"[^a-z0-9]+", word))
    for name, preset in all_presets().items():
        if name.replace("-", "") in parts or parts.issuperset(name.split("-")):
            return preset
    return None
