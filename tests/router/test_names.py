import re

from hypothesis import given
from hypothesis import strategies as st

from mcpd.router.names import public_names, unit_of

names = st.sets(st.text("a-_.é", max_size=3) | st.text("ab", max_size=2).map(("x" * 60).__add__))


@given(names)
def test_public_names_fit_every_client_and_stay_distinct(own):
    public = public_names("unit", own)
    assert public.keys() == own
    assert all(re.fullmatch(r"unit__[A-Za-z0-9_-]{0,47}", name) for name in public.values())
    assert len({name.replace("-", "_") for name in public.values()}) == len(own)


@given(names)
def test_a_name_depends_on_neither_order_nor_unrelated_tools(own):
    assert public_names("unit", sorted(own)).items() <= public_names("unit", [*own, "zzz"]).items()


@given(st.from_regex(r"([a-z][-_]?){0,15}[a-z]{1,2}", fullmatch=True), st.text())
def test_a_name_leads_back_to_its_unit_however_long_both_are(unit, name):
    [public] = public_names(unit, [name * 9]).values()
    assert len(public) <= 53 and unit_of(public) == unit


def test_a_name_is_shortened_only_past_53_characters():
    fits, over, huge = public_names("u", ["x" * 50, "x" * 51, "x" * 10**6]).values()
    assert fits == "u__" + "x" * 50
    assert len({fits, over, huge}) == 3 and len(over) == len(huge) == 53
