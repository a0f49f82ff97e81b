"""install and uninstall where no systemd answers. tests/guest has the rest."""

import sys

import pytest

from mcpd.places import Places
from mcpd.systemd import unit_files
from tests.support.home import Home


@pytest.fixture
def home(tmp_path_factory):
    made = Home(tmp_path_factory.mktemp("h"))  # short, for the socket's address
    made.environment["XDG_RUNTIME_DIR"] = str(made.folder("runtime"))
    yield made
    made.close()


def test_install_changes_nothing_and_says_that_mcpd_works_anyway(home):
    assert "Nothing was installed" in home.run("install", status=1)
    assert list(home.user.iterdir()) == []
    assert home.run("uninstall") == "The service is not installed.\n"


@pytest.mark.parametrize("command", ["install", "uninstall"])
def test_another_programs_service_is_left_alone(home, command):
    file = home.file("user/.config/systemd/user/mcpd.service", "[Service]\n")
    assert f"{file} was not written by mcpd" in home.run(command, status=1)
    assert file.read_text() == "[Service]\n"


@pytest.mark.parametrize("command", ["install", "uninstall"])
def test_so_is_the_service_of_another_home(home, command):
    for name, text in unit_files.render(Places.find("/elsewhere"), sys.executable).items():
        home.file(f"user/.config/systemd/user/{name}", text)
    assert "whose socket is /elsewhere/mcpd.sock" in home.run(command, status=1)
