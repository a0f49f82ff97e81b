import itertools
import json

from hypothesis import given
from hypothesis import strategies as st

from mcpd.protocol.framing import LineSplitter, Oversized, guess_id

LIMIT = 8


@given(st.lists(st.text("ab", max_size=20)), st.sets(st.integers(0, 200)))
def test_lines_are_the_same_under_any_chunking(lines, cuts):
    stream = "".join(f"{line}\n" for line in lines).encode()
    splitter, edges = LineSplitter(LIMIT), sorted({0, len(stream), *cuts})
    got = [line for a, b in itertools.pairwise(edges) for line in splitter.feed(stream[a:b])]
    assert [None if isinstance(line, Oversized) else line.decode() for line in got] == [
        line if len(line) <= LIMIT else None for line in lines
    ]


def test_an_endless_line_keeps_only_its_ends():
    splitter = LineSplitter(10_000)
    splitter.feed(b'{"method":"x","params":"')
    for _ in range(1000):
        splitter.feed(b"x" * 5000)
    [line] = splitter.feed(b'","id":7}\n')
    assert len(line) < 5000 and guess_id(line) == 7


def test_an_id_inside_the_arguments_is_not_taken_for_the_requests():
    assert guess_id(json.dumps({"method": "x", "params": {"id": 1}}).encode()) is None
