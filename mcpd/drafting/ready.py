"""The ready units. Each is a unit file with a [ready] table, which is left out when it is used."""

import functools
import os
import re
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec
import tomlkit

from mcpd.drafting.launch import Launch
from mcpd.packages import launchers

_PACKAGE = Path(__file__).parents[1]
# The wheel has them inside the package; a checkout has them beside it.
_FOLDER = _PACKAGE / "units" if (_PACKAGE / "units").is_dir() else _PACKAGE.parent / "units"


class Hints(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    packages: tuple[str, ...] = ()  # others from the same registry that need the same grants
    programs: tuple[str, ...] = ()  # what it is called once installed
    prefer: tuple[str, ...] = ()  # a better command, if its program is on PATH
    paths: Literal["read", "write"] = "read"  # what it does with the paths that it is given
    folders: str | None = None  # how it is told its folders: as "arguments", or by this option
    optional: tuple[str, ...] = ()  # secrets that it works without


class Ready(NamedTuple):
    name: str
    description: str
    package: launchers.Package
    hints: Hints
    text: str

    def document(self) -> tomlkit.TOMLDocument:
        document = tomlkit.parse(self.text)
        document.pop("ready", None)
        return document


@functools.cache
def ready_units() -> dict[str, Ready]:
    return {file.stem: _load(file) for file in sorted(_FOLDER.glob("*.toml"))}


def _load(file: Path) -> Ready:
    text = file.read_text()
    keys = msgspec.toml.decode(text)
    invocation = launchers.parse(keys["command"])
    assert invocation
    hints = msgspec.convert(keys.get("ready", {}), Hints)
    return Ready(file.stem, keys["description"], invocation.package, hints, text)


def recognise(launch: Launch) -> Ready | None:
    """The ready unit for the very server that `launch` starts."""
    invocation, (program, *arguments) = launch.invocation, launch.command
    module = arguments[1].replace("_", "-") if arguments[:1] == ["-m"] and arguments[1:] else None
    for ready in ready_units().values():
        names = ready.package.name, *ready.hints.packages
        if invocation:
            package = invocation.package
            if package.manager == ready.package.manager and package.name in names:
                return ready
        elif {os.path.basename(program), module} & set(ready.hints.programs) or any(
            f"/node_modules/{name}/" in word for name in names for word in arguments[:1]
        ):
            return ready
    return None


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
