"""The order in which a search finds tools."""

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from mcpd.protocol.messages import pack
from mcpd.router.search.ranking import Ranking

NESTED = {"items": {"anyOf": [{"properties": {"dueDate": {"enum": ["tomorrow", 1]}}}]}}
TOOLS = {
    "mail__sendLetter": {"description": "Delivers it to the recipients"},
    "mail__archive": {"description": "Puts a letter away", "annotations": {"title": "Shelve"}},
    "plan__add": {"inputSchema": {"properties": {"steps": NESTED, "any": True}}},
    "plan__odd": {"inputSchema": {"properties": {"a": {"description": 1, "enum": 2, "items": 3}}}},
    "plan__ask": {"description": "What is this, and who are you? Ein Café"},
}
RANKING = Ranking(
    {name: pack(**tool) for name, tool in TOOLS.items()}, {"mail": "Postal service", "plan": ""}
)


@pytest.mark.parametrize(
    ("query", "first"),
    [
        ("sending letters", "mail__sendLetter"),
        ("sendLetter", "mail__sendLetter"),
        ("what is this recipient", "mail__sendLetter"),
        ("mail__archive", "mail__archive"),
        ("shelve", "mail__archive"),
        ("due", "plan__add"),
        ("tomorrow", "plan__add"),
        ("who are you", "plan__ask"),
        ("CAFE", "plan__ask"),
    ],
)
def test_every_part_of_a_tool_counts(query, first):
    assert RANKING.best(query, 1) == [first]


def test_a_units_description_finds_its_tools():
    assert sorted(RANKING.best("postal", 9)) == ["mail__archive", "mail__sendLetter"]


def test_a_synonym_counts_but_for_less_than_the_word():
    tools = {f"disk__{name}": pack() for name in ("directory", "folder", "file", "pipe", "socket")}
    ranking = Ranking(tools, {"disk": ""})
    assert ranking.best("folders", 9) == ["disk__folder", "disk__directory"]
    assert ranking.best("directories", 9) == ["disk__directory", "disk__folder"]


def test_operators_are_only_words():
    assert RANKING.best("shelve NOT letter", 1) == ["mail__archive"]
    assert RANKING.best("shel*", 9) == []


@given(st.text())
@example("\" OR ( NEAR(a b) text: ^ - + {x} \0 '; drop table name")
def test_no_query_is_syntax(query):
    assert "mail__archive" in RANKING.best(f"{query} shelve", 9)
