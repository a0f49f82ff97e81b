"""A view's lists and routing tables. One index serves all callers that see the same listings."""

from __future__ import annotations

import bisect
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import TYPE_CHECKING

from msgspec import Raw, Struct

from mcpd.catalog.listing import PROMPTS, RESOURCES, TEMPLATES, TOOLS, Kind, Listing
from mcpd.config.settings import Profile
from mcpd.policy import pins
from mcpd.policy.rules import Rules, asks, permits, restricts
from mcpd.protocol.headers import Mirror, mirrors_of
from mcpd.protocol.messages import Fields, get, raw
from mcpd.protocol.translate import downgrade_tool
from mcpd.router import names

if TYPE_CHECKING:
    from mcpd.router.backend import Backend


class Route(Struct, frozen=True):
    backend: Backend
    name: str  # as the server knows it
    refusal: str | None = None  # why it may not be called
    question: str | None = None  # the rule by which the user is asked first
    task_support: str | None = None
    mirrors: tuple[Mirror, ...] = ()


class Index:
    def __init__(
        self, listings: Mapping[Backend, Listing | None], merged: bool, profile: Profile | None
    ) -> None:
        self.listings = listings
        self.merged = merged
        self.backends = {backend.name: backend for backend in listings}
        self._profile = profile
        self.is_searched = profile is not None and profile.mode == "search"
        self._rules = {backend: backend.unit.tools for backend in listings}
        self.minds_trifecta = profile is not None and profile.trifecta == "ask"
        units_ask = any(rules.ask for rules in self._rules.values())
        self.may_ask = units_ask or self.minds_trifecta or bool(profile and profile.ask)
        self.has_checks = self.may_ask or any(rules.rate for rules in self._rules.values())
        self._known = {backend: listing for backend, listing in listings.items() if listing}
        self._pages: dict[tuple[Kind, str], Raw] = {}

    @cached_property
    def tools(self) -> dict[str, Route]:
        return self._hidden("tool") | {
            public: Route(
                backend,
                name,
                *self._verdict(backend, name, public),
                get(get(item, "execution", Fields), "taskSupport", str),
                mirrors_of(item),
            )
            for backend, name, public, item in self._named(TOOLS)
        }

    @cached_property
    def prompts(self) -> dict[str, Route]:
        listed = {public: Route(backend, name) for backend, name, public, _ in self._named(PROMPTS)}
        return self._hidden("prompt") | listed

    def _verdict(self, backend: Backend, name: str, public: str) -> tuple[str | None, str | None]:
        """A route's refusal and its question."""
        books: list[tuple[Rules, str, tuple[str, ...]]]
        books = [(self._rules[backend], f"[tools] in the unit {backend.name}", (name,))]
        if self._profile:
            both = public, f"{backend.name}__{name}"
            books.append((self._profile, "its profile in mcpd.toml", both))
        for rules, place, spellings in books:
            if not permits(rules, *spellings):
                cause = f"the tool {name} of {backend.name} is not allowed by {place}"
                return f"{cause}; only the user can change that rule.", None
        return None, next((place for rules, place, said in books if asks(rules, *said)), None)

    def _hidden(self, kind: pins.Kind) -> dict[str, Route]:
        """For what is held and was never approved, so that calling it says why it is not there."""
        routes = {}
        for backend, listing in self._known.items():
            held = [key.name for key in listing.held if key.kind == kind]
            public = names.public_names(backend.name, held) if self.merged else {}
            for name in held:
                refusal = pins.Key(kind, name).held_in(backend.name)
                routes[public.get(name, name)] = Route(backend, name, refusal)
        return routes

    def unlisted(self, kind: Kind, name: str) -> list[Route]:
        """A server may take names that it does not list. Under rules, it might mistake one."""
        if self.merged:
            return []
        return [
            Route(backend, name)
            for backend, listing in self.listings.items()
            if kind is RESOURCES or not (listing and listing.held)
            if kind is not TOOLS or not restricts(self._rules[backend])
        ]

    def route_again(self, backend: Backend, kind: Kind, name: str) -> Route | None:
        """This index's route to what an earlier one led to. `name` is the server's own."""
        if kind is RESOURCES:
            return Route(backend, name)
        listed = self._by_own_name.get((backend, kind, name))
        return listed or next(iter(self.unlisted(kind, name)), None)

    @cached_property
    def _by_own_name(self) -> dict[tuple[Backend, Kind, str], Route]:
        return {
            (route.backend, kind, route.name): route
            for kind, routes in ((TOOLS, self.tools), (PROMPTS, self.prompts))
            for route in routes.values()
        }

    def _named(self, kind: Kind) -> Iterator[tuple[Backend, str, str, Fields]]:
        for backend, listing in self._known.items():
            items = listing.items(kind)
            public = names.public_names(backend.name, items) if self.merged else {}
            for name, item in items.items():
                yield backend, name, public.get(name, name), item

    def page(self, kind: Kind, revision: str) -> Raw:
        """A whole list, encoded once."""
        if (kind, revision) not in self._pages:
            self._pages[kind, revision] = raw(list(self._items(kind, revision)))
        return self._pages[kind, revision]

    def _items(self, kind: Kind, revision: str) -> Iterator[Fields]:
        if kind.key != "name":
            for backend, listing in self._known.items():
                for uri, item in listing.items(kind).items():
                    yield item | {kind.key: raw(self._listed_uri(backend, uri, kind))}
            return
        for _, _, public, item in self._named(kind):
            shown = item | {"name": raw(public)}
            if kind is TOOLS:
                if self.tools[public].refusal or (self.merged and not _strip_app(shown)):
                    continue
                downgrade_tool(shown, revision)
            yield shown

    def sources(self, capability: str) -> object:
        """Equal for two indexes of a view whose lists under that capability are the same."""
        kinds = {"tools": [TOOLS], "prompts": [PROMPTS], "resources": [RESOURCES, TEMPLATES]}
        return self._profile, [
            (backend.name, self._rules[backend] if kind is TOOLS else None, listing.items(kind))
            for backend, listing in self._known.items()
            for kind in kinds[capability]
            if listing.items(kind)
        ]

    def offering(self, *capability: str) -> list[Backend]:
        return [b for b, listing in self._known.items() if listing.greeting.offers(*capability)]

    def claimants(self, uri: str) -> set[Backend]:
        """The units that list this URI, or failing those, have a template that may stand for it."""
        return self._listers.get(uri) or {b for stem, b in self._stems if uri.startswith(stem)}

    def _listed_uri(self, backend: Backend, uri: str, kind: Kind) -> str:
        """A URI stays as it is unless it could be taken for another unit's."""
        if not self.merged:
            return uri
        rivals = self._template_rivals(uri) if kind is TEMPLATES else self.claimants(uri)
        ambiguous = rivals - {backend} or names.unqualify(uri)
        return names.qualify(backend.name, uri) if ambiguous else uri

    def _template_rivals(self, template: str) -> set[Backend]:
        stem = _stem(template)
        rivals = {b for other, b in self._stems if other.startswith(stem) or stem.startswith(other)}
        uris = self._sorted_uris
        for position in range(bisect.bisect_left(uris, stem), len(uris)):
            if not uris[position].startswith(stem):
                break
            rivals |= self._listers[uris[position]]
        return rivals

    @cached_property
    def _listers(self) -> dict[str, set[Backend]]:
        listers: dict[str, set[Backend]] = {}
        for backend, listing in self._known.items():
            for uri in listing.items(RESOURCES):
                listers.setdefault(uri, set()).add(backend)
        return listers

    @cached_property
    def _sorted_uris(self) -> list[str]:
        return sorted(self._listers)

    @cached_property
    def _stems(self) -> set[tuple[str, Backend]]:
        known = self._known.items()
        return {(_stem(t), backend) for backend, listing in known for t in listing.items(TEMPLATES)}


def _stem(template: str) -> str:
    return template.partition("{")[0]


def _strip_app(tool: Fields) -> bool:
    """Apps call tools by their own names, so a merged view has none. False if it is app-only."""
    meta = get(tool, "_meta", Fields) or {}
    audience = get(get(meta, "ui", Fields), "visibility", list[str])
    if meta.keys() & {"ui", "ui/resourceUri"}:
        tool["_meta"] = raw({k: v for k, v in meta.items() if k not in ("ui", "ui/resourceUri")})
    return audience is None or "model" in audience
