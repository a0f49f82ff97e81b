"""These tests install real packages from the machine's registries, and mock every service."""

import hashlib
import json
import os
import re
import shutil
import threading
import tomllib
from pathlib import Path

import pytest

from mcpd.base import files
from mcpd.base.paths import CA_VARIABLES, PROXY_VARIABLES
from mcpd.manage.drafting.presets import all_presets, recognised_servers
from tests.jobs.presets import KEY
from tests.jobs.presets.services import Services


@pytest.fixture
def home(home):
    """The home has this user's registry settings, and the Node that is on PATH."""
    kept = re.compile(r"(?i)(npm_config|uv|pip)_.*|no_proxy")
    for name, value in os.environ.items():
        if name in (*CA_VARIABLES, *PROXY_VARIABLES) or kept.fullmatch(name):
            home.environment[name] = value
    for name in ".npmrc", ".config/pip/pip.conf", ".config/uv/uv.toml":
        if (Path.home() / name).exists():
            home.file(f"user/{name}", (Path.home() / name).read_text())
    home.environment["PATH"] = f"{Path(shutil.which('node')).parent}:/usr/bin"
    return home


@pytest.fixture(scope="session")
def store(tmp_path_factory):
    """The whole run shares one folder of packages, so that each is installed once."""
    own = tmp_path_factory.getbasetemp()
    return files.private_folder(
        (own.parent if "PYTEST_XDIST_WORKER" in os.environ else own) / "store"
    )


@pytest.fixture
def services(home):
    with Services(home.root / "authority.pem") as mock:
        threading.Thread(target=mock.serve_forever, args=[0.02], daemon=True).start()
        yield mock
        mock.shutdown()


@pytest.fixture
def install(home, services, store):
    """Installs a command's package, then sends every server's traffic to the mock services."""
    (files.private_folder(home.mcpd / "state") / "packages").symlink_to(store)

    def installing(command):
        done = store / hashlib.sha256(repr(command).encode()).hexdigest()
        with files.locked(done):
            if command and not done.exists():
                home.settings()
                unit = home.unit("installing", command=command)
                home.run("update", unit.stem, timeout=240)
                unit.unlink()
                done.touch()
        home.settings(network=services.settings)

    return installing


@pytest.fixture
def add(home, install):
    def adding(name, *options, stdin=None):
        keys = tomllib.loads(all_presets()[name].text)
        install(keys.get("command"))
        answers = [KEY for _ in keys.get("secrets", ())]
        said = home.run("add", name, *options, stdin=stdin or "\n".join(answers))
        assert KEY not in (home.mcpd / f"units/{name}.toml").read_text()
        # A preset's own definitions must pass screening, or its tools would be missing.
        [status] = json.loads(home.run("status", name, "--json"))["units"]
        assert not (status["held"] or status["flagged"] or status["pins_problem"]), said
        return said

    return adding


@pytest.fixture
def add_archived(home, install):
    """Add it as a user does who gives the command."""

    def adding(name):
        keys = tomllib.loads(recognised_servers()[name].text)
        install(keys["command"])
        if name == "postgres":
            return home.run(
                "add", name, "--", *keys["command"], f"postgresql://me:{KEY}@localhost/db"
            )
        values = dict.fromkeys(keys.get("env", ()), "T0") | dict.fromkeys(keys["secrets"], KEY)
        variables = [f"--env={variable}={value}" for variable, value in values.items()]
        return home.run("add", name, *variables, "--", *keys["command"])

    return adding
