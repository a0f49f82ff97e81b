import shutil
import subprocess
import sys

import pytest

from tests.jobs.guest import machine
from tests.support import ROOT, client


@pytest.fixture(scope="session")
def build_wheel(tmp_path_factory):
    def build(version_suffix=""):
        folder = tmp_path_factory.mktemp("wheel")
        source = folder / "source"
        shutil.copytree(ROOT, source, symlinks=True, ignore=shutil.ignore_patterns(".*"))
        module = source / "mcpd/__init__.py"
        module.write_text(module.read_text().rstrip().removesuffix('"') + f'{version_suffix}"\n')
        pip = [sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", source]
        subprocess.run(pip, cwd=folder, check=True)
        return next(folder.glob("*.whl"))

    return build


@pytest.fixture(scope="session")
def booted(tmp_path_factory, build_wheel):
    with machine.boot(tmp_path_factory.mktemp("guest")) as guest:
        guest.install_wheel(build_wheel())
        guest.puppet("p")
        yield guest


@pytest.fixture
def guest(booted, monkeypatch):
    monkeypatch.setattr(client, "WAIT_TIMEOUT", machine.WAIT_TIMEOUT)
    yield booted
    booted.close_clients()
    print(booted.run("journalctl", "--user", "--lines=40"))  # This is shown if the test has failed.
    assert "Traceback" not in booted.run("cat", ".local/state/mcpd/daemon.log", status=None)


@pytest.fixture(scope="module")
def installed(booted):
    booted.mcpd("install")
    yield
    booted.mcpd("uninstall")
