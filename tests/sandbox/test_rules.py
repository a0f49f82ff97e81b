"""Address rules, for the ranges that no test network hosts too."""

import ipaddress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcpd_sandbox.egress.rules import HostRule, Target, address_of, best_rule, canonical, is_public

RESERVED = [
    *("0.0.0.0/8", "10.0.0.0/8", "100.64.0.0/10", "127.0.0.0/8", "169.254.0.0/16"),
    *("172.16.0.0/12", "192.0.0.0/24", "192.168.0.0/16", "198.18.0.0/15", "224.0.0.0/3"),
]
reserved = st.one_of([st.ip_addresses(network=block) for block in RESERVED])


@given(reserved)
def test_no_disguise_makes_a_reserved_address_public(address):
    six_to_four = ipaddress.IPv6Address(0x2002 << 112 | int(address) << 80)
    for text in address, f"::ffff:{address}", f"::{address}", f"64:ff9b::{address}", six_to_four:
        assert not is_public(address_of(str(text)))


@given(st.one_of([st.ip_addresses(network=n) for n in ("fc00::/6", "2001::/32", "64:ff9b:1::/48")]))
def test_local_and_tunnelled_ipv6_is_not_public(address):
    assert not is_public(address)


def test_ordinary_addresses_are_public():
    assert all(
        is_public(address_of(a)) for a in ("93.184.200.1", "2a00::1", "64:ff9b::93.184.200.1")
    )


@pytest.mark.parametrize(
    ("entry", "host", "is_covered"),
    [
        ("API.Example.org.", "api.example.org", True),
        ("bücher.example", "xn--bcher-kva.example", True),
        ("example.org", "api.example.org", False),
        ("*.example.org", "a.b.example.org", True),
        ("*.example.org", "badexample.org", False),
        ("127.0.0.1", "localhost", True),
        ("public", "intranet", False),
    ],
)
def test_names_match_by_whole_labels(entry, host, is_covered):
    assert HostRule.parse(entry).covers(Target(host, 443)) == is_covered


def test_an_exact_entry_wins():
    rules = list(map(HostRule.parse, ["public", "db.example.org", "*.example.org"]))
    assert best_rule(rules, Target("db.example.org", 443)) == rules[1]


@pytest.mark.parametrize(
    "entry",
    [
        "",
        "*",
        "*.com",
        "a*.b.c",
        "https://a.b",
        "10.0.0.0/8",
        "a.b:0",
        "a.b:9-1",
        "a.b:1-9999",
        "1.2.3",
    ],
)
def test_a_bad_entry_is_refused(entry):
    with pytest.raises(ValueError, match=r"entry|host|ports"):
        HostRule.parse(entry)


labels = st.lists(st.text("ab", min_size=1, max_size=2), min_size=2, max_size=4)


@given(labels, labels)
def test_a_wildcard_covers_the_names_below_it_and_no_other(stem, name):
    is_below = len(name) > len(stem) and name[-len(stem) :] == stem
    assert HostRule.parse(".".join(["*", *stem])).covers(Target(".".join(name), 443)) == is_below


@given(st.ip_addresses(), st.integers(1, 65535))
def test_the_entry_that_a_hint_offers_allows_what_was_refused(address, port):
    refused = Target(canonical(str(address)), port)
    rule = HostRule.parse(str(refused))
    assert rule.covers(refused) and rule.is_exact


@given(st.integers(2, 64_000))
def test_a_range_holds_1024_ports_and_no_more(low):
    rule = HostRule.parse(f"a.org:{low}-{low + 1023}")
    ports = low - 1, low, low + 1023, low + 1024
    assert [rule.covers(Target("a.org", port)) for port in ports] == [False, True, True, False]
    with pytest.raises(ValueError, match="at most 1024"):
        HostRule.parse(f"a.org:{low}-{low + 1024}")


def test_an_address_in_an_unusual_spelling_is_the_same_address():
    assert HostRule.parse("[::ffff:1.2.²3.4]:5") == HostRule.parse("1.2.23.4:5")
    assert (
        HostRule.parse("¹27.0.0.1:5")
        == HostRule.parse("127.0.0.1.:5")
        == HostRule.parse("localhost:5")
    )
