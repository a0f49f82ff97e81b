"""The parts of a server.json that mcpd reads. Anybody may have written them."""

import json
from pathlib import Path
from typing import Annotated, Any

import msgspec

from mcpd.manage.drafting.errors import DraftError

MAX_SIZE = 256 << 10
# A text is short, because variables multiply its length, and the user must read the result.
_Text = Annotated[str, msgspec.Meta(max_length=2000)]


class _CamelCase(msgspec.Struct, frozen=True, rename="camel"):
    """A server.json writes its keys in camel case."""


class Input(_CamelCase, frozen=True):
    """An argument, a variable of the environment, a header, or a {variable} in one of those."""

    type: str = ""  # This is "named" for an argument that has a flag.
    name: _Text = ""
    value_hint: _Text = ""
    description: str = ""
    format: str = "string"
    value: _Text | None = None  # The value is fixed, except for the {variables} in it.
    default: _Text | None = None
    choices: tuple[_Text, ...] = ()
    is_required: bool = False
    is_secret: bool = False
    variables: dict[str, "Input"] = {}


class PublishedTransport(_CamelCase, frozen=True):
    type: str
    url: _Text = ""
    headers: tuple[Input, ...] = ()
    variables: dict[str, Input] = {}


class PublishedPackage(_CamelCase, frozen=True):
    registry_type: str
    identifier: _Text
    version: _Text = ""
    registry_base_url: str = ""
    file_sha256: str = ""
    transport: PublishedTransport = PublishedTransport("stdio")
    runtime_arguments: tuple[Input, ...] = ()
    package_arguments: tuple[Input, ...] = ()
    environment_variables: tuple[Input, ...] = ()

    @property
    def is_usable(self) -> bool:
        return self.registry_type in ("npm", "pypi") and self.transport.type == "stdio"

    @property
    def kind(self) -> str:
        if self.transport.type == "stdio":
            return self.registry_type
        return f"{self.registry_type} over {self.transport.type}"


class PublishedServer(_CamelCase, frozen=True):
    name: _Text
    version: _Text = ""
    description: str = ""
    packages: tuple[PublishedPackage, ...] = ()
    remotes: tuple[PublishedTransport, ...] = ()

    @property
    def package(self) -> PublishedPackage | None:
        return next((each for each in self.packages if each.is_usable), None)

    @property
    def remote(self) -> PublishedTransport | None:
        for kind in "streamable-http", "sse":
            for remote in self.remotes:
                if remote.type == kind:
                    return remote
        return None

    @property
    def kinds(self) -> list[str]:
        """The forms in which the server is published."""
        kinds = list(dict.fromkeys(each.kind for each in self.packages))
        if self.remote:
            kinds.append("remote")
        return kinds


class RegistryStatus(_CamelCase, frozen=True):
    status: str = "active"  # The others are "deprecated" and "deleted".
    status_message: str = ""


class _RegistryMeta(_CamelCase, frozen=True):
    official: RegistryStatus = msgspec.field(
        name="io.modelcontextprotocol.registry/official", default=RegistryStatus()
    )


class RegistryEntry(_CamelCase, frozen=True):
    """A server.json with what a registry says of it."""

    server: PublishedServer
    meta: _RegistryMeta = msgspec.field(name="_meta", default=_RegistryMeta())

    @property
    def registry_status(self) -> RegistryStatus:
        return self.meta.official


def decode(content: bytes, source: object) -> RegistryEntry:
    """Decode a server.json, alone or as a registry gives it. Raises DraftError."""
    if len(content) > MAX_SIZE:
        raise DraftError(f"{source} is over {MAX_SIZE >> 10} KiB, which no server.json needs")
    try:
        data = json.loads(content, object_hook=_without_nulls)
        if isinstance(data, dict) and "server" in data:
            return msgspec.convert(data, RegistryEntry)
        return RegistryEntry(msgspec.convert(data, PublishedServer))
    except (ValueError, msgspec.ValidationError, RecursionError) as error:
        fix = "write plain JSON, by the schema of 2025-09-16 or a later one"
        raise DraftError(f"{source} is not a server.json: {error}", fix) from error


def _without_nulls(keys: dict[str, Any]) -> dict[str, Any]:
    """Some registries write null for a key that is not set."""
    return {key: value for key, value in keys.items() if value is not None}


def read(file: Path) -> RegistryEntry:
    """Raises DraftError."""
    try:
        with file.open("rb") as stream:
            return decode(stream.read(MAX_SIZE + 1), file)
    except OSError as error:
        raise DraftError(f"{file} cannot be read: {error.strerror}") from error
