from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

from mcpd.confine.layout import FileAccess, access_at, lay_out

paths = st.lists(st.sampled_from("ab"), min_size=1, max_size=4).map(lambda parts: Path("/", *parts))
some = st.sets(paths, max_size=4)


@given(some, some, some, some, paths)
def test_access_comes_only_from_a_grant(read, write, hide, guard, path):
    access = access_at(lay_out(read=read, write=write, hide=hide, guard=guard), path)
    if access is not FileAccess.HIDDEN:
        grants = write if access is FileAccess.WRITE else read | write
        assert any(path.is_relative_to(grant) for grant in grants)


@given(some, some, some, some)
def test_a_restriction_holds_and_no_folder_above_it_can_be_renamed(read, write, hide, guard):
    layout = lay_out(read=read, write=write, hide=hide, guard=guard)
    assert all(access_at(layout, path) is FileAccess.HIDDEN for path in hide)
    assert all(access_at(layout, path) is not FileAccess.WRITE for path in guard)
    for path in layout:
        for folder in path.parents:
            assert folder in layout or access_at(layout, folder.parent) is not FileAccess.WRITE
