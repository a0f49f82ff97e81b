"""Swaps stand-ins for secrets in a request, and takes secrets out of a reply. No I/O."""

import base64
import binascii
import itertools
import re
import secrets
import string
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from urllib.parse import quote

from mcpd_sandbox import spellings
from mcpd_sandbox.egress.rules import Rule

KEY_HEADERS = frozenset(
    (
        *(b"authorization", b"api-key", b"apikey", b"x-api-key", b"x-api-token", b"x-auth-token"),
        *(b"x-access-token", b"x-goog-api-key", b"x-subscription-token", b"private-token"),
        b"ocp-apim-subscription-key",
    )
)
_MIN_STAND_IN = 24
_FILLER = b"REDACTED"


@dataclass(eq=False)
class Credential:
    """A secret that only `hosts` get. `value` may be replaced at any time."""

    value: str
    stand_in: str
    hosts: Sequence[Rule]
    header: str | None = None
    query: str | None = None
    on_use: Callable[[str], None] = lambda host: None
    methods: Sequence[bytes] | None = None  # if given, no other request gets it in a header


def stand_in_for(value: str) -> str:
    """Random, but with a long token's length and prefix, such as ghp_, which servers check."""
    prefix = re.match(r"([a-z]{2,6}[-_]){1,2}(?=.{20})", value)
    start = prefix[0] if prefix else ""
    count = max(len(value), _MIN_STAND_IN) - len(start)
    return start + "".join(
        secrets.choice(string.ascii_letters + string.digits) for _ in range(count)
    )


class Swapper:
    """For one connection. It scrubs every value that it was ever given."""

    def __init__(self, credentials: Sequence[Credential], host: str) -> None:
        self._host = host
        self._credentials = credentials
        self._values: set[str] = set()
        self._masks: dict[bytes, bytes] = {}
        self._held = b""

    def header(self, name: bytes, sent: bytes, method: bytes | None = None) -> bytes:
        swapped = sent
        for each in self._credentials:
            if each.methods is not None and method not in each.methods:
                continue
            if name.lower() in KEY_HEADERS or name.decode().lower() == (each.header or "").lower():
                before, swapped = swapped, _swap_in_header(swapped, each)
                if swapped != before:
                    each.on_use(self._host)
        if swapped != sent and len(swapped) >= 10:  # even a short value can be told in its header
            self._mask(swapped)
        return swapped

    def target(self, target: bytes) -> bytes:
        for each in self._credentials:
            self._learn(each.value)
            if each.query:
                key = quote(each.query, safe="").encode() + b"="
                real = key + quote(each.value, safe="").encode()
                pattern = rb"(?<=[?&])" + re.escape(key + each.stand_in.encode()) + rb"(?=&|$)"
                target, uses = re.subn(pattern, real, target)
                if uses:
                    each.on_use(self._host)
                self._mask(real, keep=len(key))
        return target

    def _learn(self, value: str) -> None:
        if value not in self._values and spellings.is_distinctive(value):
            self._values.add(value)
            for form in spellings.textual(value) | spellings.in_base64(value):
                self._mask(form)

    def _mask(self, form: bytes, keep: int = 0) -> None:
        """A mask is as long as what it hides, so that every stated length stays true."""
        if form not in self._masks:
            filler = bytes(itertools.islice(itertools.cycle(_FILLER), len(form) - keep))
            self._masks[form] = form[:keep] + filler

    def scrub(self, text: bytes) -> bytes:
        for form, mask in self._masks.items():
            text = text.replace(form, mask)
        return text

    def scrub_stream(self, chunk: bytes) -> bytes:
        """Holds back an end that may be the start of a secret. `rest` gives it up."""
        text = self.scrub(self._held + chunk)
        cut = len(text) - _longest_start(text, self._masks)
        self._held = text[cut:]
        return text[:cut]

    def rest(self) -> bytes:
        rest, self._held = self._held, b""
        return rest


def _swap_in_header(sent: bytes, credential: Credential) -> bytes:
    stand_in, value = credential.stand_in.encode(), credential.value.encode()
    scheme, _, encoded = sent.partition(b" ")
    if scheme.lower() != b"basic" or stand_in in sent:
        return sent.replace(stand_in, value)
    try:
        login = base64.b64decode(encoded)
    except binascii.Error:
        return sent
    return b"%b %b" % (scheme, base64.b64encode(login.replace(stand_in, value)))


def _longest_start(text: bytes, forms: Iterable[bytes]) -> int:
    longest = 0
    for form in forms:
        tail = text[-len(form) + 1 :]
        at = tail.find(form[:1])
        while at >= 0 and not form.startswith(tail[at:]):
            at = tail.find(form[:1], at + 1)
        longest = max(longest, len(tail) - at if at >= 0 else 0)
    return longest
