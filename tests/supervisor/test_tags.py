"""Unicode tag characters, which a model reads and a person cannot see."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcpd.base import text

HIDDEN, SPELLED = "\U000e0048\U000e0069", "<U+E0048><U+E0069>"
SCOTLAND = "\U0001f3f4\U000e0067\U000e0062\U000e0073\U000e0063\U000e0074\U000e007f"
PIECES = {
    HIDDEN: SPELLED,
    SCOTLAND: SCOTLAND,
    f"\U0001f3f4{HIDDEN}\U000e007f": f"\U0001f3f4{SPELLED}<U+E007F>",
    **{same: same for same in ("\\", '"', "é", "\0", "\\udb40\\udc41", "\U000e0100")},
}


@given(st.lists(st.sampled_from(list(PIECES))), st.booleans(), st.booleans())
def test_tags_are_spelled_out_in_json_and_all_else_stays(pieces, is_ascii, is_upper):
    document = json.dumps("".join(pieces), ensure_ascii=is_ascii).encode()
    if is_upper:
        document = document.replace(b"db40\\udc", b"DB40\\uDC")
    if text.may_hold_tags(document):
        document = text.spell_tags_in_json(document)
    assert json.loads(document) == "".join(map(PIECES.get, pieces))


@pytest.mark.parametrize("is_ascii", [True, False])
def test_no_tag_reaches_a_client_in_a_result_or_an_error(home, is_ascii):
    home.puppet()
    client = home.client()
    said = HIDDEN + SCOTLAND
    for member in (
        {"result": {"content": [{"type": "text", "text": said}], "tools": said, HIDDEN: 1}},
        {"error": {"code": 1, "message": said}},
    ):
        code = f"""
reply = dict(jsonrpc='2.0', id=request['id'], **{member!a})
os.write(1, __import__('json').dumps(reply, ensure_ascii={is_ascii}).encode() + b'\\n')"""
        reply = client.response(client.begin("p__evaluate", code=code))
        shown = json.dumps(reply, ensure_ascii=False)
        assert SPELLED + SCOTLAND in shown and HIDDEN not in shown


def test_what_mcpd_quotes_of_a_server_has_its_tags_spelled_out():
    assert text.one_line(f"last words{HIDDEN}") == f"last words{SPELLED}"
