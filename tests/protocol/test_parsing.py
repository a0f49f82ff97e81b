import contextlib
import json

from hypothesis import given
from hypothesis import strategies as st

from mcpd.protocol import parsing
from mcpd.protocol.messages import RpcError, encode_lines

values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=8,
)
requests = st.fixed_dictionaries(
    {
        "jsonrpc": st.just("2.0"),
        "id": st.integers(-(2**53), 2**53) | st.text(),
        "method": st.text(),
        "params": st.dictionaries(st.text(), values, max_size=3),
    }
)


@given(requests, st.sampled_from([None, 2]), st.booleans())
def test_a_message_survives_however_it_is_laid_out_and_stays_one_line(request, indent, escaped):
    text = json.dumps(request, indent=indent, ensure_ascii=escaped).replace("\n", "\r\n")
    line = encode_lines([parsing.from_client(text.encode())])
    assert json.loads(line) == request
    assert line.splitlines() == [line[:-1]]


@given(requests, st.integers(0, 80), st.binary(max_size=3))
def test_damage_gives_an_rpc_error_or_valid_json(request, at, junk):
    text = json.dumps(request).encode()
    for parse in parsing.from_client, parsing.from_server:
        with contextlib.suppress(RpcError):
            assert json.loads(encode_lines([parse(text[:at] + junk + text[at + 1 :])]).decode())


def test_half_a_surrogate_pair_from_javascript_is_mended():
    line = rb'{"jsonrpc":"2.0","id":1,"result":{"text":"cut \ud83d, whole \ud83d\ude00"}}'
    assert (
        json.loads(encode_lines([parsing.from_server(line)]))["result"]["text"]
        == "cut \ufffd, whole 😀"
    )
