"""Drafts a unit for a server that is reached by URL."""

import hashlib
import re
from collections.abc import Mapping
from typing import Any, NamedTuple
from urllib.parse import unquote

import msgspec

from mcpd.config.references import literal
from mcpd.config.urls import target_of
from mcpd.manage.drafting import heuristics
from mcpd.manage.drafting.draft import Draft
from mcpd.manage.drafting.launch import Unsuitable
from mcpd_sandbox.egress.rules import Target

# Instructions often list these, and mcpd sends its own.
_NEEDLESS_HEADERS = ("accept", "content-type")
_URL = re.compile(r"(?P<origin>\w+://[^/?#]*)(?P<path>[^?#]*)(\?(?P<query>[^#]*))?")
_SCHEME = re.compile(r"((?:Bearer|Basic|Token) +)?(.*)", re.IGNORECASE | re.DOTALL)
_KEY = re.compile(r"(?=.*\d)(?=.*[A-Za-z])[\w%+/=~.-]{20,}")


class Remote(NamedTuple):
    """Every value is plain text, with any token in it."""

    url: str
    headers: Mapping[str, str]
    oauth: Mapping[str, Any] = {}  # by a unit's keys
    deny: tuple[str, ...] = ()  # patterns of tools
    secrets: tuple[str, ...] = ()  # the parts of all that which are known to be secret
    filled: tuple[str, ...] = ()  # a host's references whose values are in it

    @property
    def target(self) -> Target:
        """Raises Unsuitable."""
        try:
            return target_of(self.url)
        except ValueError as error:
            raise Unsuitable(f"its URL cannot be used: {error}") from error

    @property
    def sign_in(self) -> Mapping[str, Any]:
        """A token in the Authorization header takes its place."""
        return {} if "authorization" in map(str.lower, self.headers) else self.oauth

    @property
    def fingerprint(self) -> str:
        headers = {name.lower(): value for name, value in self.headers.items()}
        facts = self.url, headers, self.sign_in, self.deny
        return hashlib.sha256(msgspec.json.encode(facts, order="sorted")).hexdigest()


def header_of(line: str) -> tuple[str, str]:
    """Raises Unsuitable."""
    name, colon, value = line.partition(":")
    if not colon:
        raise Unsuitable('a header has no colon; write it as "Name: value"')
    return name.strip(), value.strip()


def from_remote(remote: Remote, published: str = "") -> Draft:
    """Whatever is known to be a secret, or looks like one, goes to the store. Raises Unsuitable.

    What occurs in `published` is no secret by its look, and so stays where the user can see it.
    """
    draft, target = Draft(), remote.target

    def stored(label: str, value: str) -> str:
        name = heuristics.variable_name(label) or "TOKEN"
        return draft.refer_to_secret(name, value)

    def is_secret(label: str, value: str, *, is_token: bool = False) -> bool:
        is_key = _KEY.fullmatch(unquote(value)) and not heuristics.is_plain_name(label)
        looks_so = is_token or is_key or heuristics.is_secret(label, value)
        is_known = any(each in value or each in unquote(value) for each in remote.secrets)
        return is_known or bool(looks_so and value not in published)

    def in_url(label: str, value: str) -> str:
        """A secret is percent-encoded as it is sent, so it is stored without that."""
        return stored(label, unquote(value)) if is_secret(label, value) else literal(value)

    if not (url := _URL.match(remote.url)) or any(each in target.host for each in remote.secrets):
        raise Unsuitable("its URL cannot be used: a secret cannot be a part of a host's name")
    path = "/".join(in_url("", step) for step in url["path"].split("/"))
    pairs = (each.partition("=") for each in (url["query"] or "").split("&"))
    query = "&".join(
        f"{literal(name)}={in_url(name, value)}" if equals else in_url("", name)
        for name, equals, value in pairs
    )
    draft.keys["url"] = url["origin"] + path + (f"?{query}" if query else "")
    for name, value in remote.headers.items():
        if not value.isprintable():
            raise Unsuitable(f"its header {name} holds a control character")
        if name.lower() not in _NEEDLESS_HEADERS:
            scheme, rest = _SCHEME.findall(value)[0]
            is_token = bool(scheme) or value in remote.secrets
            is_kept = is_secret(name, rest, is_token=is_token)
            template = stored(name, rest) if is_kept else literal(rest)
            draft.table("headers")[name] = scheme + template
    for key, value in remote.sign_in.items():
        draft.table("oauth")[key] = stored(key, value) if key == "client_secret" else value
    if remote.deny:
        draft.extend("tools", "deny", *remote.deny)
    if remote.filled:
        draft.notes.append(f"{target.host} gets the values of {', '.join(remote.filled)}")
    return draft
