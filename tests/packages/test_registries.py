"""A package comes from the registry that the user chose, or not at all."""

import base64
import json
import shutil
import subprocess
from pathlib import Path

import pytest

from mcpd.packages import npmrc
from tests.support.registry import wheel_file

UUID = "123e4567-e89b-42d3-a456-426614174000"
NPMRCS = [
    "\ufeffregistry=http://a.test/\r\n@s:registry = http://b.test/\r\n",
    "tag=x\n    registry = http://a.test/ ; why\n\t@s:registry=http://b.test/#why\n",
    "registry=\"http://a.test/;x\"\n'@s:registry'='http://b.test/#y'\n# tag=no\n ;tag=no\n",
    "registry=http://${PLACE}/a\\;b\n@${SCOPE}:registry=http://b.test/\ntag=\\${PLACE}\\\\x\n",
    "registry=http://a.test/\rregistry=http://b.test/\n[part]\nregistry=http://c.test/\n",
    "prefix=~/other\n",
    "globalconfig=${HOME}/other/etc/npmrc\n@t:registry=http://own.test/\n",
]


def installed(home):
    [lock] = home.mcpd.glob("state/packages/*/lock.json")
    return json.loads(lock.read_text())["current"]["versions"]


@pytest.mark.parametrize("text", NPMRCS)
def test_settings_are_read_as_npm_reads_them(home, text):
    home.file("user/.npmrc", text)
    home.file("user/other/etc/npmrc", "registry=http://all.test/\n@t:registry=http://t.test/\n")
    variables = {"PLACE": "a.test", "SCOPE": "s", "NPM_config_@V:Registry": "http://v.test/"}
    environment = home.environment | variables
    npm, node = (Path(shutil.which(name, path="/usr/bin")).resolve() for name in ("npm", "node"))
    listing = subprocess.check_output([npm, "config", "list", "--json"], env=environment, cwd="/")
    theirs = {k: v for k, v in json.loads(listing).items() if k.endswith(":registry") or k == "tag"}
    theirs["registry"] = json.loads(listing)["registry"]

    def read(file):
        return file.read_bytes().decode() if file.exists() else ""

    ours = {"tag": "latest", **npmrc.load(npm, node, home.user, environment, read)}
    assert {key: ours.get(key) for key in theirs} == theirs


@pytest.mark.parametrize("key", ["registry", "@demo:registry"])
def test_a_registry_that_npm_would_hide_is_used(home, registry, key):
    registry.npm("@demo/server", "1.0.0")
    registry.files[f"/{UUID}/@demo/server"] = registry.files["/@demo/server"]
    registry.npm("@demo/server", "9.0.0")
    private = registry.url.replace("//", "//me:password@")
    # The proxy keeps an install that falls back from leaving this machine.
    settings = f"proxy={registry.url}\nregistry={registry.url}\n  {key}={private}/{UUID}/\n"
    home.file("user/.npmrc", settings)
    home.unit("p", command=["npx", "@demo/server"])

    home.run("update")
    assert installed(home) == {"@demo/server": "1.0.0"}
    assert registry.logins[0] == ("GET", "Basic " + base64.b64encode(b"me:password").decode())


@pytest.mark.parametrize(
    ("launcher", "file", "text", "cause"),
    [
        ("npx", ".npmrc", "registry=${URL}\n@a:registry=${UNSET}", "variable UNSET"),
        ("npx", ".npmrc", "registry=${URL}\n@a:registry=a.test", "not an http or https URL"),
        ("bunx", ".bunfig.toml", "[install]\nregistry = 'http://a.test'", "names a registry"),
        ("uvx", ".config/uv/uv.toml", "no-index = true", "cannot apply uv's no-index"),
        ("uvx", ".config/uv/uv.toml", "extra-index-url = ['a.test/simple']", "is neither"),
        ("uvx", ".pip/pip.conf", "[global]\nextra-index-url = file:///gone", "is neither"),
    ],
)
def test_a_setting_that_cannot_be_used_is_an_error(home, registry, launcher, file, text, cause):
    home.environment |= {"URL": registry.url, "PIP_INDEX_URL": f"{registry.url}/simple"}
    home.file(f"user/{file}", text)
    home.unit("p", command=[launcher, "server"])

    assert cause in home.run("update", status=1)
    assert registry.requests == []


def test_an_extra_index_that_is_a_folder_comes_before_the_default_one(home, registry):
    registry.wheel("server", "9.0")
    file, content = wheel_file("server", "1.0")
    (home.folder("index/files") / file).write_bytes(content)
    home.file("index/simple/server/index.html", f'<a href="../../files/{file}">{file}</a>')
    indexes = (
        f"index-url = {registry.url}/simple\nextra-index-url = file://{home.root}/index/simple"
    )
    home.file("user/.pip/pip.conf", f"[global]\n{indexes}\n")
    home.unit("p", command=["uvx", "server"])

    home.run("update")
    assert installed(home) == {"server": "1.0"}


def test_an_npm_beside_the_command_is_not_run_outside_a_sandbox(home, registry):
    for name in "npx", "npm", "node":
        script = f"#!/bin/sh\ntouch {home.root}/ran\nexit 1\n"
        home.file(f"user/clone/node_modules/.bin/{name}", script).chmod(0o755)
    home.unit("p", command=[home.user / "clone/node_modules/.bin/npx", "server"])

    home.run("update", status=1)
    assert not (home.root / "ran").exists()


def test_settings_that_a_server_can_write_are_refused(home, registry):
    kept = home.folder("user/dotfiles") / "npmrc"
    (home.user / ".npmrc").rename(kept)
    home.environment["NPM_CONFIG_USERCONFIG"] = str(kept)
    home.puppet("editor", files={"write": [kept.parent]})
    home.unit("p", command=["npx", "server"])

    assert f"{kept.parent}, where a server has had write access" in home.run("update", status=1)
    assert registry.requests == []


def test_an_npm_in_a_checkout_does_not_choose_the_registry(home):
    home.folder("clone/.git")
    for program in "node", "npm", "npx":
        home.file(f"clone/bin/{program}", "#!/bin/sh\n").chmod(0o755)
    home.unit("p", command=[home.root / "clone/bin/npx", "server"])

    assert "npm config set registry" in home.run("update", status=1)
