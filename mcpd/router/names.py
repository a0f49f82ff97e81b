"""The names and URIs by which a merged view keeps units apart."""

import collections
import hashlib
import re
from collections.abc import Iterable

# Hosts put a prefix of their own in front, and model APIs stop at 64.
MAX_LENGTH = 53
_HASH_LENGTH = 6
_SCHEME = "mcpd://"


def public_names(unit: str, names: Iterable[str]) -> dict[str, str]:
    """Each name's UNIT__NAME, distinct even to a host that turns - into _.

    A name changes form only if it is too long or collides, and then by a hash of itself alone.
    """
    plain = {name: f"{unit}__{re.sub(r'[^A-Za-z0-9_-]', '_', name)}" for name in names}
    uses = collections.Counter(map(fold, plain.values()))
    public = {n: p for n, p in plain.items() if len(p) <= MAX_LENGTH and uses[fold(p)] == 1}
    taken = set(map(fold, public.values()))
    for name in sorted(plain.keys() - public.keys()):
        seed = name
        while fold(candidate := _shortened(plain[name], seed)) in taken:
            seed += "\0"
        taken.add(fold(candidate))
        public[name] = candidate
    return {name: public[name] for name in plain}


def _shortened(plain: str, seed: str) -> str:
    digest = hashlib.sha256(seed.encode()).hexdigest()[:_HASH_LENGTH]
    return f"{plain[: MAX_LENGTH - _HASH_LENGTH - 1]}_{digest}"


def fold(name: str) -> str:
    return name.replace("-", "_")


def unit_of(public_name: str) -> str:
    return public_name.partition("__")[0]


def qualify(unit: str, uri: str) -> str:
    """A prefix only, so that it works on URI templates too."""
    return f"{_SCHEME}{unit}/{uri}"


def unqualify(uri: str) -> tuple[str, str] | None:
    """The unit and its own URI, if `uri` is a qualified one."""
    if not uri.startswith(_SCHEME):
        return None
    unit, _, own = uri.removeprefix(_SCHEME).partition("/")
    return unit, own
