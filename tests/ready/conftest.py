"""Real packages from the machine's own registries. No server reaches its real service."""

import os
import re
import shutil
from pathlib import Path

import pytest

from mcpd.places import CA_VARIABLES, PROXY_VARIABLES


@pytest.fixture
def home(home):
    """With this user's registry settings, and the Node that is on PATH."""
    kept = re.compile(r"(?i)(npm_config|uv|pip)_.*|no_proxy")
    for name, value in os.environ.items():
        if name in (*CA_VARIABLES, *PROXY_VARIABLES) or kept.fullmatch(name):
            home.environment[name] = value
    for name in ".npmrc", ".config/pip/pip.conf", ".config/uv/uv.toml":
        if (Path.home() / name).exists():
            home.file(f"user/{name}", (Path.home() / name).read_text())
    home.environment["PATH"] = f"{Path(shutil.which('node')).parent}:/usr/bin"
    return home


@pytest.fixture
def install(home, listener):
    """Installs packages, then sends every server's traffic to a proxy that never answers."""

    def installing(*commands):
        units = [home.unit(f"u{n}", command=command) for n, command in enumerate(commands)]
        home.run("update", timeout=240)
        for unit in units:
            unit.unlink()
        proxy = f"http://127.0.0.1:{listener.getsockname()[1]}"
        home.settings(network={"proxy": proxy, "no_proxy": []})

    return installing
