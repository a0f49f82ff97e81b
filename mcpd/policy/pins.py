"""Decides which of a unit's definitions clients may see."""

import contextlib
import hashlib
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec
from msgspec import Raw, Struct

from mcpd.protocol import items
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
# The lists under these keys are sets. Servers often make them from sets, in a random order.
_SETS = frozenset(("required", "type", "enum", "anyOf", "oneOf", "allOf", "tags", "audience"))
_EXAMPLES = frozenset(("default", "const", "examples"))  # These hold data, where order counts.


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


def _sort_sets(value: object, *, has_names: bool = False) -> None:
    """Sort, in place, each list whose order means nothing. `has_names` marks a table of schemas."""
    if isinstance(value, list):
        for each in value:
            _sort_sets(each)
    if not isinstance(value, dict):
        return
    for key, each in value.items():
        if has_names:
            _sort_sets(each)
        elif key not in _EXAMPLES:
            _sort_sets(each, has_names=key in ("properties", "$defs", "definitions"))
        if isinstance(each, list) and _is_set(key, value):
            each.sort(key=_canonical)


def _is_set(key: str, schema: dict[str, object]) -> bool:
    if key == "enum":  # A list such as enumNames labels the values by their positions.
        return not any("enum" in other.lower() for other in schema if other != key)
    return key in _SETS or (key == "default" and schema.get("uniqueItems") is True)


def _digest(kind: DefinitionKind, body: bytes) -> str:
    pinned = _pinned_part(kind, msgspec.json.decode(body))
    _sort_sets(pinned)
    return hashlib.sha256(_canonical(pinned)).hexdigest()


def _current_digest(stored: Definition) -> str:
    """An earlier version of mcpd may have stored it, which mended less and sorted nothing."""
    body = bytes(stored.body)
    if stored.kind in items.SHAPES:
        with contextlib.suppress(msgspec.DecodeError, RecursionError):
            body = encode(items.mend(stored.kind, body).fields)
    return _digest(stored.kind, body)


class ApprovedDefinitions:
    def __init__(self, definitions: Iterable[Definition] = ()) -> None:
        self._versions: dict[DefinitionKey, dict[str, Definition]] = {}
        self.add(definitions)

    def __iter__(self) -> Iterator[Definition]:
        return (each for versions in self._versions.values() for each in versions.values())

    def __contains__(self, definition: Definition) -> bool:
        return definition.digest in self._versions.get(definition.key, ())

    def define(self, key: DefinitionKey, content: object, workspace: Path | None) -> Definition:
        """Neither the workspace nor an order that means nothing changes the digest."""
        body = encode(content)
        if workspace:
            body = body.replace(_in_json(workspace), _WORKSPACE)
            if key.kind == "template":  # Its name is a URI, which may hold the path too.
                key = DefinitionKey(key.kind, key.name.replace(str(workspace), _WORKSPACE.decode()))
        known = self.latest(key)
        if known and known.body == Raw(body):
            return known
        digest = _digest(key.kind, body)
        versions = self._versions.get(key, {})
        if digest not in versions:
            for stored in versions.values():
                if _current_digest(stored) == digest:
                    return stored
        return Definition(*key, digest, Raw(body))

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
