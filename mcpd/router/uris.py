"""Resource URIs in a merged view: whose a URI is, and how those in results are spelled."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import msgspec

from mcpd.protocol.messages import Fields, get, raw
from mcpd.router import names
from mcpd.router.caller import Caller
from mcpd.router.index import Index, Route

if TYPE_CHECKING:
    from mcpd.router.backend import Backend

MAX_LINKS = 10_000


class _Block(msgspec.Struct, gc=False):
    type: str = ""


_BLOCKS = list[_Block]


def routes(index: Index, caller: Caller, uri: str) -> list[Route]:
    """Every unit that the URI could mean."""
    if not index.merged:
        return [Route(backend, uri) for backend in index.backends.values()]
    if qualified := names.unqualify(uri):
        backend = index.backends.get(qualified[0])
        return [Route(backend, qualified[1])] if backend else []
    owners = _owners(index, caller, uri)
    # A server may resolve URIs that it never lists, but only a sole one may be tried on a guess.
    if not owners and len(offering := index.offering("resources")) == 1:
        owners = set(offering)
    return [Route(backend, uri) for backend in sorted(owners, key=lambda owner: owner.name)]


def _owners(index: Index, caller: Caller, uri: str) -> set[Backend]:
    linked = index.backends.get(caller.links.get(uri, ""))
    return {linked} if linked else index.claimants(uri)


def expose_links(result: Fields, method: str, caller: Caller, backend: Backend) -> None:
    """Spell the URIs in a result so that reading one reaches the unit that gave it."""

    def spell(uri: str) -> str:
        assert caller.index
        owners = _owners(caller.index, caller, uri)
        if owners - {backend} or names.unqualify(uri):
            return names.qualify(backend.name, uri)
        if not owners:
            caller.links[uri] = backend.name
            if len(caller.links) > MAX_LINKS:
                del caller.links[next(iter(caller.links))]
        return uri

    if method == "resources/read":
        _rewrite_each(result, "contents", lambda part: _respell(part, spell))
    elif method == "prompts/get":
        _rewrite_each(result, "messages", lambda turn: _respell_within(turn, "content", spell))
    elif any(block.type.startswith("resource") for block in get(result, "content", _BLOCKS) or ()):
        _rewrite_each(result, "content", lambda block: _respell(block, spell))


def _rewrite_each(result: Fields, key: str, rewrite: Callable[[Fields], bool]) -> None:
    parts = get(result, key, list[Fields]) or []
    if sum(map(rewrite, parts)):
        result[key] = raw(parts)


def _respell(part: Fields, spell: Callable[[str], str]) -> bool:
    """Change a link, an embedded resource or a resource's contents. Returns whether it did."""
    uri = get(part, "uri", str)
    if uri is None:
        return _respell_within(part, "resource", spell)
    part["uri"] = raw(spelled := spell(uri))
    return spelled != uri


def _respell_within(outer: Fields, key: str, spell: Callable[[str], str]) -> bool:
    inner = get(outer, key, Fields)
    changed = inner is not None and _respell(inner, spell)
    if changed:
        outer[key] = raw(inner)
    return changed
