"""Decides which of a unit's definitions clients may see."""

import hashlib
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec
from msgspec import Raw, Struct

from mcpd.protocol.messages import encode

MAX_VERSIONS = 8  # A server may word one definition differently for each kind of client.

DefinitionKind = Literal["tool", "prompt", "instructions", "template", "serverInfo", "extension"]

_WORKSPACE = b"${workspace}"
_canonical = msgspec.json.Encoder(order="sorted").encode
# Only one revision has this field, and these values of it say nothing to a model.
_EXECUTIONS = [{}, *({"taskSupport": each} for each in ("forbidden", "optional", "required"))]
# A plain version has only numbers and a few fixed words, so it cannot spell a message.
_STAGE = "alpha|beta|rc|dev|pre|post|next|canary|a|b"
_PLAIN_VERSION = re.compile(
    rf"v?[0-9]{{1,8}}(\.[0-9]{{1,8}}){{0,3}}([.-]?({_STAGE}))?([.+-]?[0-9][0-9.-]{{0,13}})?"
)


class DefinitionKey(NamedTuple):
    kind: DefinitionKind
    name: str

    def __str__(self) -> str:
        return f"the {self.kind} {self.name}".rstrip()

    def why_held(self, unit: str) -> str:
        return (
            f"{self} of {unit} is held, because its definition is not an approved one."
            f" Ask the user to run `mcpd review {unit}`."
        )


class Definition(Struct, frozen=True, omit_defaults=True, gc=False):
    """Pins files store this, so a field may be added but never changed."""

    kind: DefinitionKind
    name: str
    digest: str
    body: Raw
    reviewed: bool = False  # If this is false, it was trusted on first use.

    @property
    def key(self) -> DefinitionKey:
        return DefinitionKey(self.kind, self.name)

    @property
    def value(self) -> object:
        return msgspec.json.decode(self.body)


def _in_json(path: Path) -> bytes:
    return encode(str(path))[1:-1]


def _pinned_part(kind: DefinitionKind, value: object) -> object:
    """Return a definition without the parts that may change freely."""
    if not isinstance(value, dict):
        return value
    if value.get("execution") in _EXECUTIONS:
        del value["execution"]
    version = value.get("version")
    if kind == "serverInfo" and isinstance(version, str) and _PLAIN_VERSION.fullmatch(version):
        del value["version"]
    return value


class ApprovedDefinitions:
    def __init__(self, definitions: Iterable[Definition] = ()) -> None:
        self._versions: dict[DefinitionKey, dict[str, Definition]] = {}
        self.add(definitions)

    def __iter__(self) -> Iterator[Definition]:
        return (each for versions in self._versions.values() for each in versions.values())

    def __contains__(self, definition: Definition) -> bool:
        return definition.digest in self._versions.get(definition.key, ())

    def define(self, key: DefinitionKey, content: object, workspace: Path | None) -> Definition:
        """The same text in another order of keys, or about another workspace, has one digest."""
        body = encode(content)
        if workspace:
            body = body.replace(_in_json(workspace), _WORKSPACE)
            if key.kind == "template":  # Its name is a URI, which may hold the path too.
                key = DefinitionKey(key.kind, key.name.replace(str(workspace), _WORKSPACE.decode()))
        known = self.latest(key)
        if known and known.body == Raw(body):
            return known
        pinned = _pinned_part(key.kind, msgspec.json.decode(body))
        return Definition(*key, hashlib.sha256(_canonical(pinned)).hexdigest(), Raw(body))

    def latest(self, key: DefinitionKey) -> Definition | None:
        return next(reversed(self._versions.get(key, {}).values()), None)

    def body(self, key: DefinitionKey, workspace: Path | None) -> bytes | None:
        """Return the latest approved text, as a client in that workspace sees it."""
        definition = self.latest(key)
        if definition is None:
            return None
        body = bytes(definition.body)
        return body.replace(_WORKSPACE, _in_json(workspace)) if workspace else body

    def add(self, definitions: Iterable[Definition]) -> None:
        for definition in definitions:
            versions = self._versions.setdefault(definition.key, {})
            versions[definition.digest] = definition
            if len(versions) > MAX_VERSIONS:
                del versions[next(iter(versions))]
