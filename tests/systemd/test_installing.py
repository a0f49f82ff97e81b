"""install and uninstall where no systemd answers. tests/jobs/guest has the rest."""

import dataclasses
import sys

import pytest

from mcpd.base.paths import Paths
from mcpd.systemd import unit_files
from tests.support.home import Home


@pytest.fixture
def home(tmp_path_factory):
    made = Home(tmp_path_factory.mktemp("h"))  # short, for the socket's address
    made.environment["XDG_RUNTIME_DIR"] = str(made.folder("runtime"))
    yield made
    made.close()


def write_service(home, folder, python=sys.executable):
    paths = dataclasses.replace(Paths.find(str(folder)), user=home.user)
    texts = unit_files.render(paths, python)
    return [home.file(f"user/.config/systemd/user/{name}", texts[name]) for name in texts]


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
    write_service(home, "/elsewhere")
    assert "whose socket is /elsewhere/mcpd.sock" in home.run(command, status=1)


def test_an_installed_service_that_is_out_of_reach_stays_and_the_daemon_runs_without_it(home):
    written = write_service(home, home.mcpd)
    assert "Nothing was removed" in home.run("uninstall", status=1)
    assert all(file.exists() for file in written)
    home.run("serve", "--detach")  # as a client would, but with our runtime folder
    assert "systemd does not answer" in home.run("doctor")
    assert "no scope from systemd" in home.run("logs")


def test_doctor_notices_the_service_of_an_installation_that_has_moved(home):
    write_service(home, home.mcpd, python="/gone/python")
    home.run("serve", "--detach")
    assert "for another installation" in home.run("doctor")
