"""Finds the unit that a resource URI belongs to, and spells the URIs in a merged view's results."""

from collections.abc import Callable

import msgspec

from mcpd.protocol.messages import Fields, get, raw
from mcpd.router import names
from mcpd.router.index import Route, ViewIndex
from mcpd.router.units.backend import Backend

MAX_LINKS = 10_000

Spell = Callable[[str], str]


class _ContentType(msgspec.Struct, gc=False):
    type: str = ""


_CONTENT_TYPES = list[_ContentType]


class ResourceUris:
    """It remembers which unit gave one client each URI that no unit lists."""

    def __init__(self) -> None:
        self._linked_units: dict[str, str] = {}

    def routes(self, index: ViewIndex, uri: str) -> list[Route]:
        """Return a route to every unit that the URI could mean."""
        if not index.merged:
            return [Route(backend, uri) for backend in index.backends.values()]
        qualified = names.unqualify(uri)
        if qualified:
            unit, own_uri = qualified
            backend = index.backends.get(unit)
            return [Route(backend, own_uri)] if backend else []
        owners = self._owners(index, uri)
        if not owners:
            # A server may resolve URIs that it never lists. A guess is safe only if it is alone.
            candidates = index.offering("resources")
            if len(candidates) == 1:
                owners = set(candidates)
        return [Route(backend, uri) for backend in sorted(owners, key=lambda owner: owner.name)]

    def _owners(self, index: ViewIndex, uri: str) -> set[Backend]:
        linked = index.backends.get(self._linked_units.get(uri, ""))
        return {linked} if linked else index.uri_owners(uri)

    def publish(self, result: Fields, method: str, index: ViewIndex, backend: Backend) -> None:
        """Spell each URI in a result so that reading it reaches the unit that gave it."""

        def spell(uri: str) -> str:
            owners = self._owners(index, uri)
            if owners - {backend} or names.unqualify(uri):
                return names.qualify(backend.name, uri)
            if not owners:
                self._remember(uri, backend.name)
            return uri

        if method == "resources/read":
            _rewrite_each(result, "contents", lambda part: _respell(part, spell))
        elif method == "prompts/get":
            _rewrite_each(result, "messages", lambda turn: _respell_within(turn, "content", spell))
        else:
            blocks = get(result, "content", _CONTENT_TYPES) or ()
            if any(block.type.startswith("resource") for block in blocks):
                _rewrite_each(result, "content", lambda block: _respell(block, spell))

    def _remember(self, uri: str, unit: str) -> None:
        self._linked_units[uri] = unit
        if len(self._linked_units) > MAX_LINKS:
            del self._linked_units[next(iter(self._linked_units))]


def _rewrite_each(result: Fields, key: str, rewrite: Callable[[Fields], bool]) -> None:
    parts = get(result, key, list[Fields]) or []
    changes = [rewrite(part) for part in parts]
    if any(changes):
        result[key] = raw(parts)


def _respell(part: Fields, spell: Spell) -> bool:
    """Change a link, an embedded resource or a resource's contents. Return whether it changed."""
    uri = get(part, "uri", str)
    if uri is None:
        return _respell_within(part, "resource", spell)
    spelled = spell(uri)
    part["uri"] = raw(spelled)
    return spelled != uri


def _respell_within(outer: Fields, key: str, spell: Spell) -> bool:
    inner = get(outer, key, Fields)
    has_changed = inner is not None and _respell(inner, spell)
    if has_changed:
        outer[key] = raw(inner)
    return has_changed
