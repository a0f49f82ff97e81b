"""Edits leave the rest of a host's file as it was."""

import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcpd.config.editing import jsonc
from mcpd.config.editing.config_file import ConfigFile, ConfigFileError

COMMENTED = """\
// Settings
{
\t"servers": {
\t\t// the first
\t\t"a": {
\t\t\t"command": "http://x", /* inside */
\t\t\t"args": ["1",],
\t\t},
\t\t"b": {"command": "y"}, // the second
\t},
\t"theme": "dark"
}
"""


def test_json_keeps_its_comments_indentation_and_trailing_commas():
    text = jsonc.assign(COMMENTED, ("servers", "mcpd"), {"command": "m"})
    assert jsonc.assign(text, ("servers", "a"), None) == (
        '// Settings\n{\n\t"servers": {\n\t\t// the first\n\t\t/* inside */\n'
        '\t\t"b": {"command": "y"}, // the second\n'
        '\t\t"mcpd": {\n\t\t\t"command": "m"\n\t\t},\n\t},\n\t"theme": "dark"\n}\n'
    )


texts = st.text('a/*,"}é', max_size=4)
values = st.recursive(
    texts | st.integers(),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(texts, inner, max_size=2),
    max_leaves=5,
)
gaps = st.sampled_from(["", " ", "\n  ", " // c, }\n", '/* c" */'])


@given(st.dictionaries(texts, values, max_size=3), st.none() | values, st.data())
def test_any_layout_survives_any_edit(servers, value, data):
    tokens = re.findall(
        r'"(?:\\.|[^"\\])*"|-?\d+|\S', json.dumps({"s": servers}, ensure_ascii=False)
    )
    text = ""
    for before, token in zip(["{", *tokens], tokens, strict=False):
        trails = token in "]}" and before not in "[{" and data.draw(st.booleans())
        text += data.draw(gaps) + "," * trails + data.draw(gaps) + token
    name = data.draw(st.sampled_from([*servers, "new"]))

    edited = jsonc.assign(text, ("s", name), value)

    expected = {key: each for key, each in (servers | {name: value}).items() if each is not None}
    assert jsonc.parse(edited) == {"s": expected}
    assert [edited.count(c) for c in ("// c", "/* c")] == [text.count(c) for c in ("// c", "/* c")]


@pytest.mark.parametrize(
    "servers",
    [
        '[s.a]\ncommand = "x#y"  # own\n[s.a.env]\nK = "v"\n',
        '[s.a]\n# own\ncommand = "x"\n[other.between]\n[s.a.env]\nK = "v"\n',
        '[s]\na = { command = "x" }  # own\n',
        '[s]\na.command = "x"  # own\na.args = []\n',
        's.a.command = "x"  # own\n',
        's = { a = { command = "x" } }  # own\n',
    ],
)
def test_toml_keeps_the_comments_around_an_entry_that_goes(tmp_path, servers):
    (path := tmp_path / "config.toml").write_text(f"{servers}\n# next\n[last]\nk = 1\n")
    file = ConfigFile(path)
    file.assign(("s", "mcpd"), {"command": "m"})
    file.assign(("s", "a"), None)
    file.save()

    saved = ConfigFile(path).data
    assert (saved["s"], saved["last"]) == ({"mcpd": {"command": "m"}}, {"k": 1})
    assert re.findall("#.*", path.read_text()) == ["# own", "# next"]


def test_saving_keeps_the_link_the_mode_the_mark_and_the_line_ends(tmp_path):
    real, link = tmp_path / "dotfile", tmp_path / "mcp.json"
    real.write_bytes(b'\xef\xbb\xbf{\r\n  "a": 1\r\n}\r\n')
    real.chmod(0o640)
    link.symlink_to(real)
    file = ConfigFile(link)
    file.assign(("b",), 2)
    file.save()

    assert real.read_bytes() == b'\xef\xbb\xbf{\r\n  "a": 1,\r\n  "b": 2\r\n}\r\n'
    assert link.is_symlink() and real.stat().st_mode & 0o777 == 0o640


def test_a_file_that_its_client_has_just_rewritten_is_not_replaced(tmp_path):
    (path := tmp_path / "mcp.json").write_text('{"a": 1}')
    file = ConfigFile(path)
    file.assign(("a",), 2)
    path.write_text('{"a": 3}')

    with pytest.raises(ConfigFileError, match="has just been changed"):
        file.save()
    assert path.read_text() == '{"a": 3}' and list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(
    "content, message",
    [
        (b'{\n// c\n"a": 1\n"b": 2}', r"json:4: .*','"),
        (b"\xff\xfe{\0", "not UTF-8"),
        (b"[]", "no object"),
    ],
)
def test_a_broken_file_is_named_with_its_cause(tmp_path, content, message):
    (path := tmp_path / "mcp.json").write_bytes(content)
    with pytest.raises(ConfigFileError, match=message):
        ConfigFile(path)


def test_toml_is_read_without_the_slow_parser_that_edits_need(tmp_path, monkeypatch):
    monkeypatch.delattr("tomlkit.parse")
    (file := tmp_path / "config.toml").write_text("[a]\nb = 1\n")
    assert ConfigFile(file).data == {"a": {"b": 1}}
