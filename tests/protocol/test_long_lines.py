"""A long line is read with fewer copies than a short one, and no less strictly."""

import json

import pytest

from mcpd.protocol import parsing
from mcpd.protocol.messages import RpcError, encode_lines

LINE = '{"jsonrpc":"2.0","id":1,"method":"m","params":{%s"text":"%s"}}'
TEXT = "a é世🙂" * 20_000


@pytest.mark.parametrize("blank", ["", " ", "\t", "\n", "\r"])
def test_it_survives_any_layout_and_stays_one_line(blank):
    text = LINE % (f'"a":{blank}[1,{blank}2],', TEXT)
    line = encode_lines([parsing.from_client(text.encode())])
    assert json.loads(line) == json.loads(text)
    assert line.splitlines() == [line[:-1]]


@pytest.mark.parametrize("before", ['"text":1,', '"text": "  ", ', '"a":1,"\\u0061":1,'])
def test_a_repeated_key_is_refused(before):
    with pytest.raises(RpcError, match="a key appears twice"):
        parsing.from_client((LINE % (before, TEXT)).encode())


@pytest.mark.parametrize("parse", [parsing.from_client, parsing.from_server])
def test_a_broken_character_is_found_wherever_the_line_is_cut(parse):
    for lead in range(65_470, 65_490):
        line = (LINE % ("", "x" * lead + "🙂" + "x" * 70_000)).encode()
        assert parse(line).id == 1
        with pytest.raises(RpcError, match="not UTF-8"):
            parse(line.replace(b"\x82", b"x"))
