import re

from hypothesis import given
from hypothesis import strategies as st

from mcpd.router.names import public_names

names = st.sets(st.text("a-_.é", max_size=3) | st.text("ab", max_size=2).map(("x" * 60).__add__))


@given(names)
def test_public_names_fit_every_host_and_stay_distinct(own):
    public = public_names("unit", own)
    assert public.keys() == own
    assert all(re.fullmatch(r"unit__[A-Za-z0-9_-]{0,47}", name) for name in public.values())
    assert len({name.replace("-", "_") for name in public.values()}) == len(own)


@given(names)
def test_a_name_depends_on_neither_order_nor_unrelated_tools(own):
    assert public_names("unit", sorted(own)).items() <= public_names("unit", [*own, "zzz"]).items()
