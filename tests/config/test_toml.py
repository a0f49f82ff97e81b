"""The one TOML reader, and the editor that keeps comments."""

import pytest

from mcpd.config import toml
from mcpd.config.editing import toml_edits


def test_an_inline_table_over_several_lines_is_read():
    assert toml.parse('env = {\n  A = "b",\n}\n') == {"env": {"A": "b"}}


@pytest.mark.parametrize(
    "text", ["a" + ".a" * 5000 + " = 1", "a = " + "[" * 5000], ids=["key", "list"]
)
def test_extreme_nesting_is_refused(text):
    with pytest.raises(toml.TomlError, match="nested"):
        toml.parse(text)


def test_a_longer_list_keeps_its_lines_and_their_comments():
    text = '[files]\nread = [\n    "/a",  # notes\n]\n'

    edited = toml_edits.assign(text, ("files", "read"), ["/a", "/b"])

    assert edited == '[files]\nread = [\n    "/a",  # notes\n    "/b",\n]\n'
