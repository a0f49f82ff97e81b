"""This module replaces placeholders with secrets in a request. It does no I/O."""

import base64
import binascii
import re
import secrets
import string
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from urllib.parse import quote

from mcpd_sandbox.egress.rules import HostRule
from mcpd_sandbox.egress.scrubbing import Scrubber

KEY_HEADERS = frozenset(
    (
        *(b"authorization", b"api-key", b"apikey", b"x-api-key", b"x-api-token", b"x-auth-token"),
        *(b"x-access-token", b"x-goog-api-key", b"x-subscription-token", b"private-token"),
        b"ocp-apim-subscription-key",
    )
)
_MIN_PLACEHOLDER = 24
# Issuers put these before every token. Any other start may be part of the secret.
_PUBLIC_PREFIX = re.compile(
    r"(gh[pousr]_|github_pat_|glpat-|xox[abpr]-|xapp-|sk-(ant-|proj-|or-)?|[spr]k_(live_|test_)?"
    r"|hf_|npm_|pypi-|ntn_|secret_|lin_api_|sbp_|sntry[su]_|shpat_|figd_|glsa_|dop_v1_|napi_|ph[cx]_"
    r"|tvly-(dev-|prod-)?|pplx-|fc-|gsk_|xai-|re_|jina_|apify_api_)(?=.{20})"
)


@dataclass(eq=False)
class Credential:
    """A credential is a secret that only `hosts` get. `value` may be replaced at any time."""

    value: str
    placeholder: str
    hosts: Sequence[HostRule]
    header: str | None = None
    query: str | None = None
    on_use: Callable[[str], None] = lambda host: None
    methods: Sequence[bytes] | None = None  # If given, only these methods get it in a header.
    self_signed: bool = False  # If so, a program on localhost may have any certificate.


def placeholder_for(value: str) -> str:
    """Make a random placeholder with the token's length and known prefix, which servers check."""
    prefix = _PUBLIC_PREFIX.match(value)
    start = prefix[0] if prefix else ""
    count = max(len(value), _MIN_PLACEHOLDER) - len(start)
    return start + "".join(
        secrets.choice(string.ascii_letters + string.digits) for _ in range(count)
    )


class Swapper:
    """A swapper serves one connection. Its `scrubber` knows every value that it has seen."""

    def __init__(self, credentials: Sequence[Credential], host: str) -> None:
        self._host = host
        self._credentials = credentials
        self.scrubber = Scrubber()

    def header(self, name: bytes, sent: bytes, method: bytes | None = None) -> bytes:
        swapped = sent
        for each in self._credentials:
            if each.methods is not None and method not in each.methods:
                continue
            if name.lower() in KEY_HEADERS or name.decode().lower() == (each.header or "").lower():
                before = swapped
                swapped = _swap_in_header(swapped, each)
                if swapped != before:
                    each.on_use(self._host)
                    self.scrubber.learn(each.value, sent_as=swapped)
        return swapped

    def target(self, target: bytes) -> bytes:
        for each in self._credentials:
            self.scrubber.learn(each.value)
            if each.query:
                key = quote(each.query, safe="").encode() + b"="
                real = key + quote(each.value, safe="").encode()
                pattern = rb"(?<=[?&])" + re.escape(key + each.placeholder.encode()) + rb"(?=&|$)"
                target, uses = re.subn(pattern, real, target)
                if uses:
                    each.on_use(self._host)
                self.scrubber.learn(each.value, sent_as=real, keep=len(key))
        return target


def _swap_in_header(sent: bytes, credential: Credential) -> bytes:
    placeholder = credential.placeholder.encode()
    value = credential.value.encode()
    scheme, _, encoded = sent.partition(b" ")
    if scheme.lower() != b"basic" or placeholder in sent:
        return sent.replace(placeholder, value)
    try:
        login = base64.b64decode(encoded)
    except binascii.Error:
        return sent
    return b"%b %b" % (scheme, base64.b64encode(login.replace(placeholder, value)))
