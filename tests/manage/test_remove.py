"""What `mcpd remove` deletes, and what it leaves."""

import errno
from pathlib import Path

import pytest

from mcpd.base.errors import McpdError
from mcpd.base.paths import Paths, previous_log
from mcpd.manage.remove import remove_unit
from mcpd.secrets.store import SecretStore
from tests.support import PYTHON

NAME = "zq9unit"  # No other file name or content has this in it by chance.


def add(home):
    return home.run("add", NAME, "-y", "-e", "API_TOKEN=t0ken", "--", PYTHON, home.script, "{}")


def use(home):
    home.client(NAME).value("evaluate", code="open('/mcpd/home/kept', 'w').write('x')")


def traces(paths):
    """List the files with the unit's name in their path or content, except the two logs."""
    found = []
    for path in paths.config.rglob("*"):
        if path == paths.daemon_log or path.is_relative_to(paths.audit):
            continue
        if NAME in str(path) or (path.is_file() and NAME.encode() in path.read_bytes()):
            found.append(path)
    return found


@pytest.fixture
def paths(home):
    return Paths.find(str(home.mcpd))


def test_a_purge_leaves_only_the_records_of_its_use(home, paths):
    add(home)
    use(home)
    home.run("quarantine", NAME)
    previous_log(paths.log(NAME)).touch()
    paths.sign_in_lock(NAME).touch()
    expected = {paths.quarantine(NAME), paths.pins(NAME), paths.catalogues(NAME), paths.secrets}
    assert expected <= set(traces(paths))

    home.run("remove", "--purge", NAME)
    home.run("shutdown")  # The daemon must not write anything back when it ends.

    assert traces(paths) == [paths.histories]  # The open session still knows what it has read.
    assert "evaluate" in home.run("audit", NAME)


@pytest.mark.parametrize("options", [[], ["--purge"]])
def test_a_quarantined_unit_can_be_removed_and_added_again(home, paths, options):
    add(home)
    home.run("quarantine", NAME)

    home.run("remove", *options, NAME)

    assert not paths.quarantine(NAME).exists()
    assert "evaluate" in add(home)


def test_a_quarantine_that_outlasted_its_unit_file_does_not_stop_an_add(home, paths):
    add(home)
    home.run("quarantine", NAME)
    home.run("shutdown")
    paths.unit_file(NAME).unlink()

    assert "evaluate" in add(home)


def test_a_file_that_cannot_be_deleted_is_named_and_the_rest_is_deleted(paths, monkeypatch):
    stuck = paths.pins(NAME)
    for file in paths.unit_file(NAME), stuck, paths.log(NAME):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.touch()
    SecretStore(paths).set(NAME, "API_TOKEN", "t0ken")
    unlink = Path.unlink

    def refuse(path, missing_ok=False):  # Permissions would not stop a test that runs as root.
        if path == stuck:
            raise PermissionError(errno.EACCES, "Permission denied")
        unlink(path, missing_ok)

    with monkeypatch.context() as patch, pytest.raises(McpdError) as failure:
        patch.setattr(Path, "unlink", refuse)
        remove_unit(paths, NAME, purge=True)

    assert failure.value.cause == f"{stuck} cannot be deleted: Permission denied"
    assert f"rm -rf {stuck}" in failure.value.fix
    assert traces(paths) == [stuck]
    remove_unit(paths, NAME, purge=True)
    assert traces(paths) == []
