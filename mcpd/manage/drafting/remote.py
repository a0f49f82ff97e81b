"""Drafts a unit for a server that is reached by URL. Its functions raise DraftError."""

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
from mcpd.manage.drafting.errors import DraftError
from mcpd_sandbox.egress.rules import Target

# Instructions often list these headers, but mcpd sends its own.
_NEEDLESS_HEADERS = ("accept", "content-type")
_URL = re.compile(r"(?P<origin>\w+://[^/?#]*)(?P<path>[^?#]*)(\?(?P<query>[^#]*))?")
_SCHEME = re.compile(r"((?:Bearer|Basic|Token) +)?(.*)", re.IGNORECASE | re.DOTALL)
_KEY = re.compile(r"(?=.*\d)(?=.*[A-Za-z])[\w%+/=~.-]{20,}")


class Remote(NamedTuple):
    """Every value here is plain text, not a template, and may contain a token."""

    url: str
    headers: Mapping[str, str]
    oauth: Mapping[str, Any] = {}  # This has the keys of a unit's [oauth] table.
    deny: tuple[str, ...] = ()  # These are patterns of tools.
    secrets: tuple[str, ...] = ()  # These parts of the values are known to be secret.
    filled: tuple[str, ...] = ()  # The values came from these references of a client.

    @property
    def target(self) -> Target:
        try:
            return target_of(self.url)
        except ValueError as error:
            raise DraftError(f"its URL cannot be used: {error}") from error

    @property
    def sign_in(self) -> Mapping[str, Any]:
        """The OAuth settings, unless a token in the Authorization header replaces them."""
        return {} if "authorization" in map(str.lower, self.headers) else self.oauth

    @property
    def fingerprint(self) -> str:
        headers = {name.lower(): value for name, value in self.headers.items()}
        facts = self.url, headers, self.sign_in, self.deny
        return hashlib.sha256(msgspec.json.encode(facts, order="sorted")).hexdigest()


def parse_header(line: str) -> tuple[str, str]:
    name, colon, value = line.partition(":")
    if not colon:
        raise DraftError("a header has no colon", 'write it as "Name: value"')
    return name.strip(), value.strip()


def from_remote(remote: Remote, published: str = "") -> Draft:
    """Each value that is known to be a secret, or looks like one, goes to the secret store.

    A value that occurs in the `published` text is not a secret, however it looks. It stays in the
    unit, where the user can see it.
    """
    host = remote.target.host
    draft = Draft()
    extractor = _SecretExtractor(draft, remote.secrets, published)
    parts = _URL.match(remote.url)
    if not parts or any(secret in host for secret in remote.secrets):
        raise DraftError("its URL cannot be used: a secret cannot be a part of a host's name")
    draft.keys["url"] = parts["origin"] + extractor.path(parts["path"])
    if parts["query"]:
        draft.keys["url"] += "?" + extractor.query(parts["query"])

    for name, value in remote.headers.items():
        if not value.isprintable():
            raise DraftError(f"its header {name} holds a control character")
        if name.lower() not in _NEEDLESS_HEADERS:
            template = extractor.header(name, value)
            draft.table("headers")[name] = template
    for key, value in remote.sign_in.items():
        is_secret = key == "client_secret"
        draft.table("oauth")[key] = extractor.store(key, value) if is_secret else value
    if remote.deny:
        draft.extend("tools", "deny", *remote.deny)
    if remote.filled:
        draft.notes.append(f"{host} gets the values of {', '.join(remote.filled)}")
    return draft


class _SecretExtractor:
    """Turns plain text into a template, and moves the secrets in it to the draft."""

    def __init__(self, draft: Draft, known: tuple[str, ...], published: str) -> None:
        self._draft = draft
        self._known = known
        self._published = published

    def path(self, path: str) -> str:
        return "/".join(self._url_part("", step) for step in path.split("/"))

    def query(self, query: str) -> str:
        parameters = []
        for parameter in query.split("&"):
            name, equals, value = parameter.partition("=")
            if equals:
                parameters.append(f"{literal(name)}={self._url_part(name, value)}")
            else:
                parameters.append(self._url_part("", name))
        return "&".join(parameters)

    def header(self, name: str, value: str) -> str:
        scheme, rest = _SCHEME.findall(value)[0]
        is_token = bool(scheme) or value in self._known
        if self._is_secret(name, rest, is_token=is_token):
            return f"{scheme}{self.store(name, rest)}"
        return f"{scheme}{literal(rest)}"

    def store(self, label: str, value: str) -> str:
        return self._draft.refer_to_secret(heuristics.variable_name(label) or "TOKEN", value)

    def _url_part(self, label: str, value: str) -> str:
        if self._is_secret(label, value):
            # mcpd percent-encodes a secret when it sends the URL, so it is stored decoded.
            return self.store(label, unquote(value))
        return literal(value)

    def _is_secret(self, label: str, value: str, *, is_token: bool = False) -> bool:
        if any(secret in value or secret in unquote(value) for secret in self._known):
            return True
        if value in self._published:
            return False
        if _KEY.fullmatch(unquote(value)) and not heuristics.is_plain_name(label):
            return True
        return is_token or heuristics.is_secret(label, value)
