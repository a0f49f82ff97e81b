"""The addresses that stand for names inside a sandbox, and DNS answers about them. No I/O."""

import ipaddress
import itertools
from collections.abc import Container, Iterable, Iterator

import dnslib

from mcpd_sandbox.egress.rules import LOCALHOST, PUBLIC, HostRule, Target, address_of, canonical

MAX_NAMES = 4096
# Clients' guards against request forgery reject every reserved range, so this one looks public.
# It is assigned, but serves nothing, and no packet can leave the namespace.
_STAND_INS = ipaddress.ip_network("11.1.0.0/16")
_TTL = 60

Place = tuple[str, int]  # where to listen


class Directory:
    def __init__(self) -> None:
        self._addresses: dict[str, str] = {}  # the least recently asked for comes first
        self._names: dict[str, str] = {}
        self._unused = (str(_STAND_INS[n]) for n in itertools.cycle(range(1, 65535)))

    def enter(self, name: str, keep: Container[str]) -> str:
        """Past the limit, the oldest name that is not in `keep` gives up its address."""
        address = self._addresses.pop(name, None) or next(
            each for each in self._unused if each not in self._names
        )
        self._addresses[name], self._names[address] = address, name
        if len(self._addresses) > MAX_NAMES:
            for oldest in [*itertools.islice((n for n in self._addresses if n not in keep), 1)]:
                del self._names[self._addresses.pop(oldest)]
        return address

    def target(self, address: str, port: int) -> Target:
        return Target(self._names.get(address) or canonical(address), port)

    def paths(self, rules: Iterable[HostRule]) -> set[Place]:
        """Listeners are on single addresses where they can be, so the program keeps its ports."""
        return {(at, port) for rule in rules for at in self._stand_ins(rule) for port in rule.ports}

    def _stand_ins(self, rule: HostRule) -> Iterator[str]:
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
    """Construction raises ValueError unless the packet is a question."""

    def __init__(self, packet: bytes) -> None:
        try:
            # The records after the question are of no use, and dnslib trips over some.
            buffer = dnslib.DNSBuffer(packet)
            header = dnslib.DNSHeader.parse(buffer)
            self._record = dnslib.DNSRecord(header, q=dnslib.DNSQuestion.parse(buffer))
            self._record.pack()  # an answer repeats the question, which may be too long for that
        except (dnslib.DNSError, dnslib.DNSLabelError, RecursionError) as error:
            raise ValueError(error) from None
        self.name = str(self._record.q.qname).lower().removesuffix(".")

    def answer(self, address: str | None) -> bytes:
        """A name has one IPv4 address and no other record. Without an address, it is unknown."""
        reply, question = self._record.reply(), self._record.q
        if address is None:
            reply.header.rcode = dnslib.RCODE.NXDOMAIN
        elif question.qtype == dnslib.QTYPE.A:
            reply.add_answer(dnslib.RR(question.qname, rdata=dnslib.A(address), ttl=_TTL))
        return bytes(reply.pack())
