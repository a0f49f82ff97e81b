"""Address rules, for the ranges that no test network hosts too."""

import ipaddress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcpd_sandbox.egress.rules import Rule, Target, address_of, best_rule, is_public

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
    assert Rule.parse(entry).covers(Target(host, 443)) == is_covered


def test_an_exact_entry_wins():
    rules = list(map(Rule.parse, ["public", "db.example.org", "*.example.org"]))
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
        Rule.parse(entry)
