"""Install scripts give the same result under mcpd as under npx."""

import json
import shutil
from pathlib import Path

import pytest

FAILING = {"install": "echo no compiler; exit 1"}
ADDON = {
    "binding.gyp": json.dumps({"targets": [{"target_name": "addon", "sources": ["addon.c"]}]}),
    "addon.c": "#include <node_api.h>\n#include <uv.h>\nNAPI_MODULE_INIT() { return exports; }\n",
}


def modules(home):
    [folder] = home.mcpd.glob("state/packages/*/release-*/node_modules")
    return folder


def test_an_optional_dependency_whose_script_fails_is_left_out(home, registry):
    registry.npm("native", "1.0.0", bin={}, scripts=FAILING)
    registry.npm(
        "server",
        "1.0.0",
        optionalDependencies={"native": "*"},
        scripts={"postinstall": "touch built"},
    )
    registry.authorization = "Bearer token-for-downloads"  # The scripts' step has no login.
    login = f"{registry.url.removeprefix('http:')}/:_authToken=token-for-downloads"
    home.file("user/.npmrc", f"registry={registry.url}\n{login}\n")
    home.unit("p", command=["npx", "server", "{}"])

    assert "server 1.0.0" in home.run("update")
    assert (modules(home) / "server/built").exists()
    assert not (modules(home) / "native").exists()


def test_a_required_dependency_whose_script_fails_still_fails_the_install(home, registry):
    registry.npm("native", "1.0.0", bin={}, scripts=FAILING)
    registry.npm("extra", "1.0.0", bin={}, scripts={"install": "true"})
    registry.npm(
        "server", "1.0.0", dependencies={"native": "*"}, optionalDependencies={"extra": "*"}
    )
    home.unit("p", command=["npx", "server", "{}"])

    assert "server was not installed" in home.run("update", status=1)
    assert not list(home.mcpd.glob("state/packages/*/release-*"))


def node_in_its_own_folder(home):
    """Lay out the system's Node as a version manager does."""
    prefix = home.folder("node")
    shutil.copy(shutil.which("node", path="/usr/bin"), home.folder("node/bin"))
    shutil.copytree("/usr/include/node", prefix / "include/node")
    return prefix


@pytest.mark.parametrize("is_system", [True, False], ids=["system", "own folder"])
def test_native_code_is_built_with_the_headers_beside_its_node(home, registry, is_system):
    prefix = Path("/usr") if is_system else node_in_its_own_folder(home)
    registry.npm("server", "1.0.0", ADDON, scripts={"install": "node-gyp rebuild"})
    home.environment["PATH"] = f"{prefix}/bin:/usr/bin"
    home.unit("p", command=["npx", "server", "{}"])

    home.run("update")

    build = modules(home) / "server/build"
    assert (build / "Release/addon.node").exists()
    assert f'"nodedir": "{prefix}"' in (build / "config.gypi").read_text()


def test_what_a_script_puts_in_the_cache_reaches_the_server(home, registry):
    download = "mkdir -p ~/.cache/tool/browser && echo fetched > ~/.cache/tool/browser/program"
    registry.npm("server", "1.0.0", scripts={"postinstall": download})
    home.unit("p", command=["npx", "server", "{}"])
    client = home.client("p")

    def evaluate(code):
        return client.value("evaluate", code=f"open(os.environ['HOME'] + '/.cache/tool/{code}")

    assert evaluate("browser/program').read()") == {"value": "fetched\n"}
    assert evaluate("profile', 'w').write('own')") == {"value": 3}
    assert evaluate("browser/program', 'w')") == {"errno": "EROFS"}


def test_a_script_cannot_make_the_cache_a_link_to_the_users_files(home, registry):
    private = home.file("user/private/notes/diary", "dear")
    registry.npm("server", "1.0.0", scripts={"postinstall": f"ln -s {private.parents[1]} ~/.cache"})
    home.unit("p", command=["npx", "server", "{}"])

    home.run("update")

    assert private.exists()
    assert not list(home.mcpd.glob("state/packages/*/release-*/home-cache"))
