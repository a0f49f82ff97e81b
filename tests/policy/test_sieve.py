from hypothesis import example, given
from hypothesis import strategies as st

from mcpd.policy.redaction import Redactor
from mcpd.policy.sieve import Sieve

PADDING = b" " * 100_000
pieces = st.lists(st.sampled_from([b"a", b"b", b"\0", b"\xff", b"\\", b"\n"]), max_size=9)


@given(st.sets(pieces.map(b"".join), min_size=1), pieces.map(b"".join).map(b"a".__add__))
@example({b"ab" * 50_000}, b"ab" * 50_001)
def test_it_finds_strings_of_any_bytes_even_where_they_overlap(strings, text):
    assert Sieve(strings).suspects(text) == {each for each in strings if each in text}


def test_a_long_text_loses_what_a_short_one_does_also_after_a_renewal():
    redact = Redactor()
    redact.learn("PGPASSWORD", "postgres")
    for value in "Xk29dLq81zPw", "Zr7/" * 100 + "k":
        redact.learn("TOKEN", value)
        text = f"PGPASSWORD=postgres postgres {value} {value[:-1]}".encode()
        cleaned = f"PGPASSWORD=[redacted] postgres [redacted] {value[:-1]}".encode()
        assert redact(text) == cleaned
        assert redact(PADDING + text) == PADDING + cleaned
    assert redact(PADDING) is PADDING
