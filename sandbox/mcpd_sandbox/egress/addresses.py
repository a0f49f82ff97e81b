"""This module gives each name a placeholder address, and writes DNS answers. It does no I/O."""

import ipaddress
import itertools
from collections.abc import Container, Iterable, Iterator

import dnslib

from mcpd_sandbox.egress.rules import LOCALHOST, PUBLIC, HostRule, Target, address_of, canonical

MAX_NAMES = 4096
# Programs that guard against request forgery reject reserved ranges, so this range is a public one.
# It is assigned, but serves nothing, and no packet can leave the namespace.
_PLACEHOLDERS = ipaddress.ip_network("11.1.0.0/16")
_TTL = 60

ListenAddress = tuple[str, int]  # This is an address and a port to listen on.


class AddressTable:
    def __init__(self) -> None:
        self._addresses: dict[str, str] = {}  # The least recently used name comes first.
        self._names: dict[str, str] = {}
        self._unused = (str(_PLACEHOLDERS[n]) for n in itertools.cycle(range(1, 65535)))

    def enter(self, name: str, keep: Container[str]) -> str:
        """Return the name's address. Past the limit, forget the oldest name not in `keep`."""
        address = self._addresses.pop(name, None)
        if address is None:
            address = next(each for each in self._unused if each not in self._names)
        self._addresses[name] = address
        self._names[address] = name
        if len(self._addresses) > MAX_NAMES:
            oldest = next((each for each in self._addresses if each not in keep), None)
            if oldest is not None:
                del self._names[self._addresses.pop(oldest)]
        return address

    def target(self, address: str, port: int) -> Target:
        host = canonical(address)  # An IPv6 socket has a placeholder in its mapped form.
        return Target(self._names.get(host, host), port)

    def listen_addresses(self, rules: Iterable[HostRule]) -> set[ListenAddress]:
        """Prefer single addresses to wildcards, so that the program can use the same ports."""
        return {
            (at, port) for rule in rules for at in self._addresses_for(rule) for port in rule.ports
        }

    def _addresses_for(self, rule: HostRule) -> Iterator[str]:
        if rule.host == PUBLIC:
            yield from ("0.0.0.0", "::")
        elif rule.host == LOCALHOST:
            yield from ("127.0.0.1", "::1")
        elif address_of(rule.host):
            yield rule.host
        elif rule.is_exact:
            yield self.enter(rule.host, keep=self._addresses)
        else:
            yield from (at for n, at in self._addresses.items() if rule.covers(Target(n, None)))


class Query:
    """The constructor raises ValueError unless the packet is a DNS question."""

    def __init__(self, packet: bytes) -> None:
        try:
            # The records after the question are of no use, and dnslib trips over some.
            buffer = dnslib.DNSBuffer(packet)
            header = dnslib.DNSHeader.parse(buffer)
            self._record = dnslib.DNSRecord(header, q=dnslib.DNSQuestion.parse(buffer))
            self._record.pack()  # An answer repeats the question, so check that it can be packed.
        except (dnslib.DNSError, dnslib.DNSLabelError, RecursionError) as error:
            raise ValueError(error) from None
        self.name = str(self._record.q.qname).lower().removesuffix(".")

    def answer(self, address: str | None) -> bytes:
        """A name has one IPv4 address and no other record. Without an address, it is unknown."""
        reply = self._record.reply()
        question = self._record.q
        if address is None:
            reply.header.rcode = dnslib.RCODE.NXDOMAIN
        elif question.qtype == dnslib.QTYPE.A:
            reply.add_answer(dnslib.RR(question.qname, rdata=dnslib.A(address), ttl=_TTL))
        return bytes(reply.pack())
