"""What a package's code can do with a registry login while it is installed."""

import base64
import json
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support import CACHE, PYTHON

TOKEN = "npm_0123456789abcdefghijklmnopqrstuvwxyz"
SEND = """
import urllib.request
for method in "GET", "PUT":
    try:
        urllib.request.urlopen(urllib.request.Request(url + "/probe", None, headers, method=method))
    except OSError:
        pass
"""


def probes(registry):
    return [
        login
        for path, login in zip(registry.requests, registry.logins, strict=True)
        if path == "/probe"
    ]


def serve_repository(registry, folder):
    """Over git's plain HTTP, for which files are enough."""
    for words in "init -q", "add .", "commit -qm first", "update-server-info":
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
        subprocess.run(["git", *identity, *words.split()], cwd=folder, env={}, check=True)
    for file in filter(Path.is_file, (folder / ".git").rglob("*")):
        registry.files[f"/lib.git/{file.relative_to(folder / '.git')}"] = file.read_bytes()
    registry.files["/lib.git/info/refs?service=git-upload-pack"] = registry.files[
        "/lib.git/info/refs"
    ]


@pytest.mark.parametrize("npm", [CACHE / "npm-10/node_modules/.bin/npm", Path("/usr/bin/npm")])
def test_a_git_source_is_prepared_without_the_login(home, registry, npm):
    tools = home.folder("tools/bin")
    (tools / "npm").symlink_to(npm.resolve(strict=True))
    (tools / "node").symlink_to(shutil.which("node"))
    home.environment["PATH"] = f"{tools}:/usr/bin"
    token = "open('/mcpd/npmrc').read().partition('_authToken=')[2].split()[0].strip('\"')"
    start = f"url, headers = '{registry.url}', {{'Authorization': 'Bearer ' + {token}}}"
    home.file("lib/prepare.py", start + SEND)
    manifest = {"name": "lib", "version": "1.0.0", "scripts": {"prepare": f"{PYTHON} prepare.py"}}
    home.file("lib/package.json", json.dumps(manifest))
    serve_repository(registry, home.root / "lib")
    registry.npm("server", "1.0.0", dependencies={"lib": f"git+{registry.url}/lib.git"})
    login = f"{registry.url.removeprefix('http:')}/:_authToken={TOKEN}"
    home.file("user/.npmrc", f"registry={registry.url}\n{login}\n")
    home.unit("p", command=["npx", "server"])

    home.run("update")
    assert {method for method, _ in probes(registry)} == {"GET", "PUT"}
    assert TOKEN not in str(probes(registry))
    # The second step found the package in the cache.
    sent = zip(registry.requests, registry.logins, strict=True)
    assert {login for path, (_, login) in sent if "server" in path} == {f"Bearer {TOKEN}"}


def test_a_python_build_cannot_write_with_the_login(home, registry):
    login = "os.environ['UV_DEFAULT_INDEX'].partition('//')[2].partition('@')[0].encode()"
    header = f"{{'Authorization': b'Basic ' + base64.b64encode({login})}}"
    registry.source(
        "server", "1.0", f"import base64, os\nurl, headers = '{registry.url}', {header}{SEND}"
    )
    registry.authorization = "Basic " + base64.b64encode(b"me:password").decode()
    home.environment["UV_DEFAULT_INDEX"] = registry.url.replace("//", "//me:password@") + "/simple"
    home.unit("p", command=["uvx", "server"])

    home.run("update")
    written = [login for method, login in probes(registry) if method == "PUT"]
    assert written and registry.authorization not in written
