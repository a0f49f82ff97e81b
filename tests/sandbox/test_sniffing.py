"""What the gateway makes of lookups and of a connection's first bytes."""

import pytest

from mcpd_sandbox.egress import sniffing
from mcpd_sandbox.egress.addresses import MAX_NAMES, AddressTable, Query
from mcpd_sandbox.egress.sniffing import Protocol


@pytest.mark.parametrize(
    ("first", "protocol"),
    [
        (b"\r\nGET\x0b/ HTTP/1.1", Protocol.HTTP),
        (b"G_T / HTTP/1.1", Protocol.HTTP),
        (b"GET key\r\n", Protocol.OTHER),
        (b"\x16\x01\x00\x00 a length, as MongoDB sends", Protocol.OTHER),
        (b"\x16\x03\x01", None),
        (b"GET" + b" " * 10**6, None),
    ],
    ids=range(6),
)
def test_whatever_could_be_http_is_checked_as_http(first, protocol):
    assert sniffing.classify(first) is protocol


def test_only_a_word_that_cannot_begin_a_request_passes_after_a_silence():
    assert sniffing.may_be_whole(b"ruok")
    assert not any(map(sniffing.may_be_whole, [b"GE", b"get /", b"OPTIONS *", b" ", b"\x16"]))


def test_a_listed_name_keeps_its_address_however_many_others_come():
    directory = AddressTable()
    address = directory.enter("db.example.org", keep=())
    for number in range(MAX_NAMES + 9):
        directory.enter(f"n{number}.example.org", keep={"db.example.org"})
    assert directory.target(address, 1).host == "db.example.org"


def test_an_overlong_question_is_no_question():
    name = (b"\x3f" + b"a" * 63) * 5
    with pytest.raises(ValueError, match="too long"):
        Query(b"\0\1\1\0\0\1" + bytes(6) + name + b"\0\0\1\0\1")
