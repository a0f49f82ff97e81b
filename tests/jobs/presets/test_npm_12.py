"""This is among the presets' tests because npm 12 needs Node 22, as they do."""

import shutil

import pytest

from tests.support import CACHE
from tests.support.registry import Registry


@pytest.fixture
def registry():
    with Registry() as made:
        yield made
        made.shutdown()


@pytest.mark.parametrize(
    "settings, flags, built",
    [
        ("", [], []),
        ("allow-scripts=native", [], ["native"]),
        ("allow-scripts[]=native\nallow-scripts[]=server", [], ["native", "server"]),
        ("allow-scripts=native", ["--allow-scripts=server"], ["server"]),
        ("", ["--dangerously-allow-all-scripts"], ["native", "server"]),
    ],
)
def test_npm_12_runs_the_scripts_that_the_user_allows(home, registry, settings, flags, built):
    npm = CACHE / "npm-12/node_modules/npm/bin/npm-cli.js"
    programs = home.user / ".node/bin"
    programs.mkdir(parents=True)
    (programs / "npm").symlink_to(npm)
    (programs / "node").symlink_to(shutil.which("node"))
    home.environment["PATH"] = f"{programs}:/usr/bin"
    scripts = {"postinstall": "touch built"}
    registry.npm("native", "1.0.0", bin={}, scripts=scripts)
    registry.npm("server", "1.0.0", dependencies={"native": "*"}, scripts=scripts)
    home.file("user/.npmrc", f"registry={registry.url}\n{settings}\n")
    home.unit("p", command=["npx", *flags, "server", "{}"])

    home.run("update")

    marks = home.mcpd.glob("state/packages/*/release-*/node_modules/*/built")
    assert sorted(each.parent.name for each in marks) == built
