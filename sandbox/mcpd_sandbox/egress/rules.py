"""This module decides which hosts, ports and addresses a sandbox may reach. It does no I/O."""

import ipaddress
import re
from collections.abc import Iterable
from typing import NamedTuple, Self

Address = ipaddress.IPv4Address | ipaddress.IPv6Address

PUBLIC = "public"
LOCALHOST = "localhost"
WEB_PORTS = frozenset((80, 443))
MAX_RANGE = 1024  # Each port takes a listener.
MAX_LISTENERS = 8192

_NAME = re.compile(r"(?=.{1,253}$)([a-z0-9_][a-z0-9_-]{0,62}\.)*[a-z_][a-z0-9_-]{0,62}")
_ENTRY = re.compile(r"(\[(?P<v6>.+)\]|(?P<host>[^:]+))(:(?P<low>\d{1,5})(-(?P<high>\d{1,5}))?)?")
_NAT64 = ipaddress.ip_network("64:ff9b::/96")
_UNICAST_V6 = ipaddress.ip_network("2000::/3")
# In some releases of Python, `is_global` accepts these tunnels and special blocks.
_NOT_PUBLIC = tuple(map(ipaddress.ip_network, ("192.0.0.0/24", "2001::/23", "2002::/16")))


class Target(NamedTuple):
    host: str  # This is a lower-case name, or an address.
    port: int | None  # A lookup has no port.

    def __str__(self) -> str:
        """Write the target as the entry that would allow it."""
        host = f"[{self.host}]" if ":" in self.host else self.host
        is_implied = self.port is None or (self.port in WEB_PORTS and self.host != LOCALHOST)
        return host if is_implied else f"{host}:{self.port}"


class HostRule(NamedTuple):
    host: str  # This is a name, "*.name", an address or PUBLIC.
    ports: frozenset[int]

    @classmethod
    def parse(cls, entry: str) -> Self:
        """Raise ValueError, with what is wrong, unless `entry` is valid."""
        if "/" in entry or "@" in entry:
            raise ValueError("an entry is a host, not a URL or a range of addresses")
        text = entry.strip().lower()
        found = _ENTRY.fullmatch(f"[{text}]" if address_of(text) else text)
        if found is None:
            raise ValueError("an entry is HOST, HOST:PORT or HOST:FIRST-LAST")
        host = canonical(found["v6"] or found["host"])
        stem = host.removeprefix("*.")
        if not (address_of(host) or is_name(stem)) or (stem != host and "." not in stem):
            raise ValueError(f'a host is a name, *.example.org, an address or "{PUBLIC}"')
        if found["low"] is None:
            return cls(host, WEB_PORTS)
        ports = range(int(found["low"]), int(found["high"] or found["low"]) + 1)
        if not (0 < len(ports) <= MAX_RANGE and ports[0] > 0 and ports[-1] < 65536):
            raise ValueError(f"ports run from 1 to 65535, with at most {MAX_RANGE} in a range")
        return cls(host, frozenset(ports))

    @property
    def is_exact(self) -> bool:
        return self.host != PUBLIC and not self.host.startswith("*")

    @property
    def listeners(self) -> int:
        """Count the listeners that the rule needs. A wildcard needs them for each name."""
        return len(self.ports) * (2 if self.host in (PUBLIC, LOCALHOST) else 1)

    def covers(self, target: Target) -> bool:
        if target.port is not None and target.port not in self.ports:
            return False
        if self.host == PUBLIC:
            address = address_of(target.host)
            return is_public(address) if address else "." in target.host
        return target.host == self.host if self.is_exact else target.host.endswith(self.host[1:])


def best_rule(rules: Iterable[HostRule], target: Target) -> HostRule | None:
    """Prefer an exact rule, since only that kind may lead to a private address."""
    return max((r for r in rules if r.covers(target)), key=lambda r: r.is_exact, default=None)


def may_be_link_local(host: str) -> bool:
    """A stranger could point any other name at a cloud's metadata service."""
    return bool(address_of(host)) or "." not in host or host.endswith((".local", ".internal"))


def is_name(text: str) -> bool:
    return _NAME.fullmatch(text) is not None


def address_of(host: str) -> Address | None:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address


def canonical(host: str) -> str:
    """Return the one spelling of a host. The loopback addresses become LOCALHOST."""
    if not host.isascii():
        host = host.encode("idna").decode()
    name = host.lower().removesuffix(".")
    address = address_of(name)
    if address:
        return LOCALHOST if str(address) in ("127.0.0.1", "::1") else str(address)
    return name


def is_public(address: Address) -> bool:
    if address in _NAT64:
        return is_public(ipaddress.IPv4Address(address.packed[-4:]))
    is_unicast = address in _UNICAST_V6 if address.version == 6 else not address.is_multicast
    return is_unicast and address.is_global and not any(address in block for block in _NOT_PUBLIC)
