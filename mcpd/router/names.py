"""The names and URIs by which a merged view keeps units apart."""

import collections
import hashlib
import re
from collections.abc import Iterable

# Clients put a prefix of their own in front, and model APIs allow 64 characters.
MAX_LENGTH = 53
_HASH_LENGTH = 6
_SCHEME = "mcpd://"


def public_names(unit: str, names: Iterable[str]) -> dict[str, str]:
    """Return UNIT__NAME for each name. They differ even to a client that turns - into _.

    A name changes form only if it is too long or collides, and then by a hash of itself alone.
    """
    plain = {name: f"{unit}__{re.sub(r'[^A-Za-z0-9_-]', '_', name)}" for name in names}
    uses = collections.Counter(map(fold, plain.values()))
    public = {
        name: candidate
        for name, candidate in plain.items()
        if len(candidate) <= MAX_LENGTH and uses[fold(candidate)] == 1
    }
    taken = set(map(fold, public.values()))
    for name in sorted(plain.keys() - public.keys()):
        seed = name
        while fold(_shortened(plain[name], seed)) in taken:
            seed += "\0"
        public[name] = _shortened(plain[name], seed)
        taken.add(fold(public[name]))
    return {name: public[name] for name in plain}


def _shortened(plain: str, seed: str) -> str:
    digest = hashlib.sha256(seed.encode()).hexdigest()[:_HASH_LENGTH]
    return f"{plain[: MAX_LENGTH - _HASH_LENGTH - 1]}_{digest}"


def fold(name: str) -> str:
    return name.replace("-", "_")


def unit_of(public_name: str) -> str:
    return public_name.partition("__")[0]


def qualify(unit: str, uri: str) -> str:
    """Only a prefix is added, so that this works on URI templates too."""
    return f"{_SCHEME}{unit}/{uri}"


def unqualify(uri: str) -> tuple[str, str] | None:
    """Return the unit and its own URI, if `uri` is a qualified one."""
    if not uri.startswith(_SCHEME):
        return None
    unit, _, own = uri.removeprefix(_SCHEME).partition("/")
    return unit, own
