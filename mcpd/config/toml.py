"""Reads TOML."""

import contextlib
import tomllib
from collections.abc import Sequence
from typing import Any

# tomllib needs memory in the square of a dotted key's length. tomlkit refuses a longer key.
_MAX_KEY_DEPTH = 100


class TomlError(ValueError):
    def __init__(self, cause: str, line: int | None) -> None:
        super().__init__(cause)
        self.line = line


def parse(text: str) -> dict[str, Any]:
    """Raises TomlError.

    tomlkit decides what is valid, because it also reads TOML 1.1. It is many times slower than
    tomllib, to import and to run, so it reads only what tomllib cannot.
    """
    if all(line.count(".") < _MAX_KEY_DEPTH for line in text.split("\n")):
        with contextlib.suppress(ValueError, RecursionError):
            return tomllib.loads(text)

    import tomlkit.exceptions

    try:
        return tomlkit.parse(text).unwrap()
    except tomlkit.exceptions.TOMLKitError as error:
        raise TomlError(str(error), getattr(error, "line", None)) from error


def nested(path: Sequence[str], value: object) -> object:
    """Return {"a": {"b": value}} for the path a, b."""
    for key in reversed(path):
        value = {key: value}
    return value
