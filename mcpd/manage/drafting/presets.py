"""The ready units. Each is a unit file with a [ready] table, which is left out when it is used."""

import functools
import re
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec
import tomlkit

from mcpd.manage.drafting.launch import Launch
from mcpd.packages import launchers
from mcpd.packages.archived import runs_installed

_PACKAGE = Path(__file__).parents[2]
# The wheel has them inside the package; a checkout has them beside it.
_FOLDER = _PACKAGE / "units" if (_PACKAGE / "units").is_dir() else _PACKAGE.parent / "units"


class Hints(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    packages: tuple[str, ...] = ()  # others from the same registry that need the same grants
    programs: tuple[str, ...] = ()  # what it is called once installed
    prefer: tuple[str, ...] = ()  # a better command, if its program is on PATH
    paths: Literal["read", "write"] = "read"  # what it does with the paths that it is given
    folders: str | None = None  # how it is told its folders: as "arguments", or by this option
    optional: tuple[str, ...] = ()  # secrets that it works without
    files: tuple[str, ...] = ()  # settings for its home, from the folder "files"
    note: str | None = None  # what the user is told when it is added


class Ready(NamedTuple):
    name: str
    description: str
    package: launchers.Package | None  # None for a hosted server, or a program in no package
    hints: Hints
    text: str

    @property
    def files(self) -> dict[str, Path]:
        return {name: _FOLDER / "files" / name for name in self.hints.files}

    def document(self) -> tomlkit.TOMLDocument:
        document = tomlkit.parse(self.text)
        document.pop("ready", None)
        return document


@functools.cache
def ready_units() -> dict[str, Ready]:
    return _load_all(_FOLDER)


@functools.cache
def recognised_units() -> dict[str, Ready]:
    """Grants for servers that users bring, and that are no presets. Most are archived."""
    return _load_all(_FOLDER / "recognised")


def _load_all(folder: Path) -> dict[str, Ready]:
    return {file.stem: _load(file) for file in sorted(folder.glob("*.toml"))}


def _load(file: Path) -> Ready:
    text = file.read_text()
    keys = msgspec.toml.decode(text)
    invocation = launchers.parse(keys["command"]) if "command" in keys else None
    package = invocation.package if invocation else None
    hints = msgspec.convert(keys.get("ready", {}), Hints)
    return Ready(file.stem, keys["description"], package, hints, text)


def recognise(launch: Launch) -> Ready | None:
    """The grants for the very server that `launch` starts."""
    known = *ready_units().values(), *recognised_units().values()
    # What a preset with files says of its server is true only with those files.
    return next((each for each in known if not each.files and _starts(launch, each)), None)


def _starts(launch: Launch, ready: Ready) -> bool:
    invocation, package = launch.invocation, ready.package
    names = (package.name, *ready.hints.packages) if package else ()
    if invocation is None:
        return runs_installed(launch.command, names, ready.hints.programs)
    if package is None or package.manager != invocation.package.manager:
        return False
    return invocation.package.name in names


def resembling(words: list[str]) -> Ready | None:
    """A ready unit that one of the words hints at, as the name of an image may."""
    hints = (word.lower() for word in words if "mcp" in word.lower() and "=" not in word)
    parts = {part for word in hints for part in re.split(r"[^a-z0-9]+", word)}
    alike = (
        ready
        for name, ready in ready_units().items()
        if name.replace("-", "") in parts or set(name.split("-")) <= parts
    )
    return next(alike, None)
