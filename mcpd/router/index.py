"""The lists of a view, and the route for each name in them.

An index never changes. All clients that see the same listings under the same rules share one, and
each of its tables is built when it is first needed.
"""

import bisect
import re
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import NamedTuple

from msgspec import Raw, Struct

from mcpd.catalog.listing import KINDS, PROMPTS, RESOURCES, TEMPLATES, TOOLS, Listing, ListKind
from mcpd.config.settings import Profile
from mcpd.policy.pins import DefinitionKey, DefinitionKind
from mcpd.policy.rules import NameRules, asks, permits, restricts
from mcpd.protocol.headers import Mirror, mirrors_of
from mcpd.protocol.messages import Fields, get, raw
from mcpd.protocol.translate import downgrade_tool
from mcpd.router import names
from mcpd.router.units.backend import Backend

_APP_KEYS = ("ui", "ui/resourceUri")
_AUTHORITY = r"(?:[^/?#@]*@)?(?:[\w.~%!$&'()*+,;=-]*|\[[0-9a-f:.]+\])(?::[0-9]{0,5})?"
# Version 1 of the Python client rejects a whole list for one URI without a valid scheme and host.
_URL_START = re.compile(
    rf"(?i)[a-z][a-z0-9+.-]*:(?!//)|[a-z][a-z0-9+.-]*://{_AUTHORITY}(?:[/?#]|\Z)"
)


class Route(Struct, frozen=True):
    backend: Backend
    name: str  # The server knows the tool, prompt or resource by this name.
    refusal: str | None = None  # If set, it says why the call is refused.
    ask_rule: str | None = None  # If set, it names the rule by which the user is asked first.
    task_support: str | None = None
    mirrors: tuple[Mirror, ...] = ()
    is_read_only: bool = False  # The tool says so of itself.


class _NamedItem(NamedTuple):
    backend: Backend
    own_name: str
    public_name: str
    fields: Fields


class _RuleSource(NamedTuple):
    rules: NameRules
    place: str
    spellings: tuple[str, ...]  # These rules may name the tool in any of these ways.


class ViewIndex:
    """In `listings`, a backend has None until it has listed for the first time."""

    def __init__(
        self, listings: Mapping[Backend, Listing | None], merged: bool, profile: Profile | None
    ) -> None:
        self.listings = listings
        self.merged = merged
        self.backends = {backend.name: backend for backend in listings}
        self._profile = profile
        self._rules = {backend: backend.unit.tools for backend in listings}
        self._known = {backend: listing for backend, listing in listings.items() if listing}
        self._pages: dict[tuple[ListKind, str], Raw] = {}

        self.is_searched = profile is not None and profile.mode == "search"
        self.checks_trifecta = profile is not None and profile.trifecta == "ask"
        self.guards_trifecta = profile is None or profile.trifecta == "guard"
        profile_asks = profile is not None and bool(profile.ask)
        units_ask = any(rules.ask for rules in self._rules.values())
        self.may_ask = self.checks_trifecta or profile_asks or units_ask
        self.has_rates = any(rules.rate for rules in self._rules.values())

    def offering(self, *capability: str) -> list[Backend]:
        return [
            backend
            for backend, listing in self._known.items()
            if listing.server_info.offers(*capability)
        ]

    # Routes to tools and prompts

    @cached_property
    def tools(self) -> dict[str, Route]:
        routes = self._held_routes("tool")
        for item in self._named_items(TOOLS):
            routes[item.public_name] = self._tool_route(item)
        return routes

    @cached_property
    def prompts(self) -> dict[str, Route]:
        routes = self._held_routes("prompt")
        for item in self._named_items(PROMPTS):
            routes[item.public_name] = Route(item.backend, item.own_name)
        return routes

    def _named_items(self, kind: ListKind) -> Iterator[_NamedItem]:
        for backend, listing in self._known.items():
            items = listing.items(kind)
            public = names.public_names(backend.name, items) if self.merged else {}
            for name, fields in items.items():
                yield _NamedItem(backend, name, public.get(name, name), fields)

    def _tool_route(self, item: _NamedItem) -> Route:
        backend, name = item.backend, item.own_name
        refusal, ask_rule = None, None
        for rules, place, spellings in self._rule_sources(item):
            if not permits(rules, *spellings):
                cause = f"the tool {name} of {backend.name} is not allowed by {place}"
                refusal = f"{cause}; only the user can change that rule."
                break
            if ask_rule is None and asks(rules, *spellings):
                ask_rule = place
        task_support = get(get(item.fields, "execution", Fields), "taskSupport", str)
        is_read_only = bool(get(get(item.fields, "annotations", Fields), "readOnlyHint", bool))
        mirrors = mirrors_of(item.fields)
        return Route(backend, name, refusal, ask_rule, task_support, mirrors, is_read_only)

    def _rule_sources(self, item: _NamedItem) -> Iterator[_RuleSource]:
        unit = item.backend.name
        place = f"[tools] in the unit {unit}"
        yield _RuleSource(self._rules[item.backend], place, (item.own_name,))
        if self._profile:
            spellings = item.public_name, f"{unit}__{item.own_name}"
            yield _RuleSource(self._profile, "its profile in mcpd.toml", spellings)

    def _held_routes(self, kind: DefinitionKind) -> dict[str, Route]:
        """A held definition may be missing from the list. A call to it is told the reason."""
        routes = {}
        for backend, listing in self._known.items():
            held = [key.name for key in listing.held if key.kind == kind]
            public = names.public_names(backend.name, held) if self.merged else {}
            for name in held:
                refusal = DefinitionKey(kind, name).why_held(backend.name)
                routes[public.get(name, name)] = Route(backend, name, refusal)
        return routes

    def unlisted_routes(self, kind: ListKind, name: str) -> list[Route]:
        """A server may accept names that it does not list, so a view of one unit passes them on.

        It does not if something is held or restricted, since the server might take the name for
        one of those.
        """
        if self.merged:
            return []
        routes = []
        for backend, listing in self.listings.items():
            has_held = kind is not RESOURCES and listing is not None and bool(listing.held)
            is_restricted = kind is TOOLS and restricts(self._rules[backend])
            if not (has_held or is_restricted):
                routes.append(Route(backend, name))
        return routes

    def route_by_own_name(self, backend: Backend, kind: ListKind, name: str) -> Route | None:
        """Return this index's route to what an earlier index led to."""
        if kind is RESOURCES:
            return Route(backend, name)
        listed = self._by_own_name.get((backend, kind, name))
        return listed or next(iter(self.unlisted_routes(kind, name)), None)

    @cached_property
    def _by_own_name(self) -> dict[tuple[Backend, ListKind, str], Route]:
        return {
            (route.backend, kind, route.name): route
            for kind, routes in ((TOOLS, self.tools), (PROMPTS, self.prompts))
            for route in routes.values()
        }

    # Lists

    def page(self, kind: ListKind, revision: str) -> Raw:
        """Return a whole list. It is encoded only once."""
        if (kind, revision) not in self._pages:
            if kind is TOOLS:
                items = list(self._listed_tools(revision))
            elif kind is PROMPTS:
                items = [_renamed(item) for item in self._named_items(PROMPTS)]
            else:
                items = list(self._listed_resources(kind))
            self._pages[kind, revision] = raw(items)
        return self._pages[kind, revision]

    def _listed_tools(self, revision: str) -> Iterator[Fields]:
        for item in self._named_items(TOOLS):
            if self.tools[item.public_name].refusal:
                continue
            tool = _renamed(item)
            # An app calls tools by their own names, so a merged view cannot have apps.
            if self.merged:
                if _is_for_apps_only(tool):
                    continue
                _remove_app(tool)
            downgrade_tool(tool, revision)
            yield tool

    def _listed_resources(self, kind: ListKind) -> Iterator[Fields]:
        for backend, listing in self._known.items():
            for uri, item in listing.items(kind).items():
                yield item | {kind.key: raw(self._listed_uri(backend, uri, kind))}

    def differs_from(self, other: "ViewIndex", capability: str) -> bool:
        """Return whether the lists under this capability may differ between two indexes."""
        return self._list_inputs(capability) != other._list_inputs(capability)

    def _list_inputs(self, capability: str) -> list[object]:
        inputs: list[object] = [self._profile]
        for backend, listing in self._known.items():
            for kind in KINDS:
                if kind.capability == capability and listing.items(kind):
                    rules = self._rules[backend] if kind is TOOLS else None
                    inputs.append((backend.name, rules, listing.items(kind)))
        return inputs

    # Resource URIs

    def uri_owners(self, uri: str) -> set[Backend]:
        """Return the units that list this URI, or else those with a template that may match it."""
        if uri in self._listers:
            return self._listers[uri]
        return {backend for prefix, backend in self._template_prefixes if uri.startswith(prefix)}

    def _listed_uri(self, backend: Backend, uri: str, kind: ListKind) -> str:
        """A URI stays as it is, unless it could be taken for another unit's, or is malformed."""
        if not self.merged:
            return uri
        if kind is RESOURCES and not _URL_START.match(uri):
            return names.qualify(backend.name, uri)
        owners = self._template_owners(uri) if kind is TEMPLATES else self.uri_owners(uri)
        is_ambiguous = owners - {backend} or names.unqualify(uri)
        return names.qualify(backend.name, uri) if is_ambiguous else uri

    def _template_owners(self, template: str) -> set[Backend]:
        """Return the units that have a URI or a template which this template may match."""
        prefix = _fixed_prefix(template)
        owners = {
            backend
            for other, backend in self._template_prefixes
            if other.startswith(prefix) or prefix.startswith(other)
        }
        uris = self._sorted_uris
        for position in range(bisect.bisect_left(uris, prefix), len(uris)):
            if not uris[position].startswith(prefix):
                break
            owners |= self._listers[uris[position]]
        return owners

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
    def _template_prefixes(self) -> set[tuple[str, Backend]]:
        return {
            (_fixed_prefix(template), backend)
            for backend, listing in self._known.items()
            for template in listing.items(TEMPLATES)
        }


def _renamed(item: _NamedItem) -> Fields:
    return item.fields | {"name": raw(item.public_name)}


def _fixed_prefix(template: str) -> str:
    return template.partition("{")[0]


def _is_for_apps_only(tool: Fields) -> bool:
    app = get(get(tool, "_meta", Fields), "ui", Fields)
    audience = get(app, "visibility", list[str])
    return audience is not None and "model" not in audience


def _remove_app(tool: Fields) -> None:
    meta = get(tool, "_meta", Fields) or {}
    if meta.keys() & _APP_KEYS:
        tool["_meta"] = raw({key: value for key, value in meta.items() if key not in _APP_KEYS})
