"""The parts of a server.json that mcpd reads. Anybody may have written them."""

import json
from pathlib import Path
from typing import Annotated, Any

import msgspec

from mcpd.manage.drafting.launch import Unsuitable

MAX_SIZE = 256 << 10
# Short, since variables multiply what a value holds, and the user is to read the result.
_Text = Annotated[str, msgspec.Meta(max_length=2000)]


class _Part(msgspec.Struct, frozen=True, rename="camel"):
    pass


class Input(_Part, frozen=True):
    """An argument, a variable of the environment, a header, or a blank in one of those."""

    type: str = ""  # "named" for an argument that has a flag
    name: _Text = ""
    value_hint: _Text = ""
    description: str = ""
    format: str = "string"
    value: _Text | None = None  # fixed, but for the {variables} in it
    default: _Text | None = None
    choices: tuple[_Text, ...] = ()
    is_required: bool = False
    is_secret: bool = False
    variables: dict[str, "Input"] = {}


class Transport(_Part, frozen=True):
    type: str
    url: _Text = ""
    headers: tuple[Input, ...] = ()
    variables: dict[str, Input] = {}


class Package(_Part, frozen=True):
    registry_type: str
    identifier: _Text
    version: _Text = ""
    registry_base_url: str = ""
    file_sha256: str = ""
    transport: Transport = Transport("stdio")
    runtime_arguments: tuple[Input, ...] = ()
    package_arguments: tuple[Input, ...] = ()
    environment_variables: tuple[Input, ...] = ()

    @property
    def is_usable(self) -> bool:
        return self.registry_type in ("npm", "pypi") and self.transport.type == "stdio"

    @property
    def kind(self) -> str:
        over = self.transport.type
        return self.registry_type if over == "stdio" else f"{self.registry_type} over {over}"


class Server(_Part, frozen=True):
    name: _Text
    version: _Text = ""
    description: str = ""
    packages: tuple[Package, ...] = ()
    remotes: tuple[Transport, ...] = ()

    @property
    def package(self) -> Package | None:
        return next((each for each in self.packages if each.is_usable), None)

    @property
    def remote(self) -> Transport | None:
        kinds = "streamable-http", "sse"
        return next((r for kind in kinds for r in self.remotes if r.type == kind), None)

    @property
    def kinds(self) -> list[str]:
        """The forms in which it comes."""
        packaged = dict.fromkeys(each.kind for each in self.packages)
        return [*packaged, *(["remote"] if self.remote else [])]


class Standing(_Part, frozen=True):
    status: str = "active"  # or deprecated, or deleted
    status_message: str = ""


class _Meta(_Part, frozen=True):
    official: Standing = msgspec.field(
        name="io.modelcontextprotocol.registry/official", default=Standing()
    )


class Entry(_Part, frozen=True):
    """A server.json with what a registry says of it."""

    server: Server
    meta: _Meta = msgspec.field(name="_meta", default=_Meta())

    @property
    def standing(self) -> Standing:
        return self.meta.official


def decode(content: bytes, source: object) -> Entry:
    """A server.json, bare or as a registry gives it. Raises Unsuitable."""
    if len(content) > MAX_SIZE:
        raise Unsuitable(f"{source} is over {MAX_SIZE >> 10} KiB, which no server.json needs")
    try:
        data = json.loads(content, object_hook=_without_nulls)
        if isinstance(data, dict) and "server" in data:
            return msgspec.convert(data, Entry)
        return Entry(msgspec.convert(data, Server))
    except (ValueError, msgspec.ValidationError, RecursionError) as error:
        fix = "it must be plain JSON, by the schema of 2025-09-16 or a later one"
        raise Unsuitable(f"{source} is not a server.json: {error}; {fix}") from error


def _without_nulls(keys: dict[str, Any]) -> dict[str, Any]:
    """Some registries write null for a key that is not set."""
    return {key: value for key, value in keys.items() if value is not None}


def read(file: Path) -> Entry:
    """Raises Unsuitable."""
    try:
        with file.open("rb") as stream:
            return decode(stream.read(MAX_SIZE + 1), file)
    except OSError as error:
        raise Unsuitable(f"{file} cannot be read: {error.strerror}") from error
