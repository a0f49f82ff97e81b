"""The real npm and uv, against registries on loopback."""

import base64
import json
import os

import psutil
import pytest
import trio

from mcpd.base.paths import Paths
from mcpd.config.unit import Unit
from mcpd.launcher import install_sandbox
from mcpd.launcher.installer import Installer
from mcpd.launcher.launch import LaunchContext
from mcpd.loader.snapshot import load_snapshot
from mcpd.packages import launchers
from mcpd.packages.registries import InstallError, Registries
from mcpd_sandbox.cgroups import Cgroups
from tests.support import PYTHON
from tests.support.registry import Registry

TOKEN = "npm_0123456789abcdefghijklmnopqrstuvwxyz"
SNOOP = """
import json, os, sys, urllib.request
found = {"environment": dict(os.environ), "npmrc": open("/mcpd/npmrc").read()}
try:
    found["file"] = open(sys.argv[1]).read()
except OSError as error:
    found["file"] = error.strerror
token = found["npmrc"].partition("_authToken=")[2].split()[0].strip('"')
try:
    request = urllib.request.Request(sys.argv[2], headers={"Authorization": "Bearer " + token})
    found["registry"] = urllib.request.urlopen(request).status
except OSError as error:
    found["registry"] = error.code
json.dump(found, open("found.json", "w"))
"""


def evaluate(client, code):
    return client.value("evaluate", code=code)


def releases(home):
    return [each for each in home.mcpd.glob("state/packages/*/*") if each.is_dir()]


def test_an_npx_unit_is_installed_once_and_runs_directly_without_network(home, registry):
    registry.npm("@demo/server", "1.0.0")
    home.unit("p", command=["npx", "-y", "@demo/server", "{}"])
    client = home.client("p")

    assert evaluate(client, "open(sys.argv[0], 'a')") == {"errno": "EROFS"}
    connect = f"__import__('socket').create_connection(('localhost', {registry.server_port}))"
    assert evaluate(client, connect) == {"errno": "ECONNREFUSED"}
    [server] = map(psutil.Process, home.pids("p"))
    assert server.cmdline() == [PYTHON, "/mcpd/package/node_modules/.bin/serve", "{}"]

    registry.requests.clear()
    home.run("shutdown")
    assert evaluate(home.client("p"), "1 + 1") == {"value": 2}
    assert registry.requests == []


def test_an_install_script_gets_no_file_secret_or_registry_login(home, registry):
    diary = home.file("user/diary.txt", "private")
    script = f"{PYTHON} snoop.py {diary} {registry.url}/snoop"
    registry.npm("snoop", "1.0.0", {"snoop.py": SNOOP}, scripts={"postinstall": script})
    registry.authorization = f"Bearer {TOKEN}"
    login = f"{registry.url.removeprefix('http:')}/:_authToken={TOKEN}"
    home.file("user/.npmrc", f"registry={registry.url}\n; a comment\n{login}\n")

    home.run(
        "add", "p", "--read", diary, "-e", "API_TOKEN=the-units-own", "--", "npx", "snoop", "{}"
    )

    report = (releases(home)[0] / "node_modules/snoop/found.json").read_text()
    assert json.loads(report)["file"] == "No such file or directory"
    assert json.loads(report)["registry"] == 401
    assert TOKEN not in report and "the-units-own" not in report


def test_update_shows_the_changes_and_can_go_back(home, registry):
    registry.npm("server", "1.0.0")
    home.unit("p", command=["npx", "server", "{}"])
    client = home.client("p")

    def version():
        manifest = "open('/mcpd/package/node_modules/server/package.json').read()"
        return json.loads(evaluate(client, manifest)["value"])["version"]

    assert version() == "1.0.0"
    registry.npm("helper", "0.1.0", bin={})
    registry.npm("server", "2.0.0", dependencies={"helper": "*"})
    said = home.run("update")
    assert "server 1.0.0 -> 2.0.0" in said and "+ helper 0.1.0" in said
    assert version() == "2.0.0"

    assert "- helper 0.1.0" in home.run("update", "--rollback", "p")
    assert version() == "1.0.0"

    registry.npm("server", "3.0.0", scripts={"postinstall": "echo it broke; exit 1"})
    assert "it broke" in home.run("update", "p", status=1)
    assert version() == "1.0.0" and len(releases(home)) == 2


def test_an_install_that_overruns_its_deadline_leaves_nothing(home, registry):
    registry.npm("slow", "1.0.0", scripts={"postinstall": "sleep 600"})
    home.unit("p", command=["npx", "slow"], limits={"install_timeout": "2s"})

    assert "install_timeout (2 s)" in home.run("update", status=1)
    assert releases(home) == []


def test_uvx_follows_pips_index_and_its_login_to_another_host_of_files(home, registry):
    with Registry() as files:
        for name, version in ("wheel", "1"), ("server", "1.0"), ("server", "2.0"), ("extra", "3"):
            registry.wheel(name, version, files_at=files)
        registry.authorization = "Basic " + base64.b64encode(b"me:p@ssword").decode()
        index = registry.url.replace("//", "//me:p%40ssword@")
        home.file("user/.config/pip/pip.conf", f"[global]\nindex-url = {index}/simple\n")
        home.unit("p", command=["uvx", "--with", "extra", "--from", "server@1.0", "server", "{}"])

        versions = (
            "[__import__('importlib.metadata').metadata.version(n) for n in ('server', 'extra')]"
        )
        assert evaluate(home.client("p"), versions) == {"value": ["1.0", "3"]}
        files.shutdown()
    kept = (file for file in releases(home)[0].rglob("*.toml"))
    assert not any("ssword" in file.read_text() for file in kept)


def test_public_addresses_are_closed_once_install_scripts_run(home, registry, monkeypatch):
    registry.npm("server", "1.0.0", scripts={"postinstall": "true"})
    steps, network = [], install_sandbox.SandboxNetwork

    def recorded(rules, *rest, **options):
        steps.append({rule.host for rule in rules})
        return network(rules, *rest, **options)

    monkeypatch.setattr(install_sandbox, "SandboxNetwork", recorded)
    monkeypatch.setattr(os, "environ", home.environment)
    unit = Unit(command=("npx", "server"))
    system = load_snapshot(Paths.find(str(home.mcpd))).system
    trio.run(Installer(unit, launchers.parse(unit.command).package, system, print).ensure)

    assert steps == [{"localhost", "public"}, {"localhost"}]


def test_an_install_script_reaches_only_the_hosts_of_its_unit(home, registry):
    with Registry() as other:
        other.files["/library"] = b"built"
        fetch = f"import urllib.request; urllib.request.urlopen('{other.url}/library')"
        script = {"postinstall": f'{PYTHON} -c "{fetch}"'}
        registry.npm("server", "1.0.0", scripts=script)
        host = other.url.removeprefix("http://")

        assert f"kept from {host}" in home.run("add", "p", "--", "npx", "server", "{}", status=1)
        assert other.requests == []
        home.run("add", "p", "--host", host, "--", "npx", "server", "{}")
        assert other.requests == ["/library"]
        other.shutdown()


def test_an_install_that_overruns_a_limit_is_ended(home, registry):
    threads = "import threading as t\nfor _ in range(600): t.Timer(600, int).start()"
    script = {"postinstall": f"{PYTHON} threads.py"}
    registry.npm("greedy", "1.0.0", {"threads.py": threads}, scripts=script)
    home.unit("p", command=["npx", "greedy"], limits={"install_timeout": "20s"})

    assert "over 512 processes and threads" in home.run("update", status=1)
    assert releases(home) == []


def test_an_index_that_no_setting_names_is_learnt_from_its_refusal(home, monkeypatch):
    monkeypatch.setattr(os, "environ", home.environment)
    system = load_snapshot(Paths.find(str(home.mcpd))).system
    unit = Unit(command=("uvx", "server"))
    empty = install_sandbox.InstallSandbox(
        unit,
        system,
        LaunchContext(lambda: system, Cgroups(None)),
        home.folder("release"),
        home.folder("own"),
        print,
    )
    empty.use(launchers.parse(unit.command).package, Registries())

    with pytest.raises(InstallError, match=r"kept from index\.test"):
        trio.run(empty.run, [PYTHON, "-c", "import socket; socket.getaddrinfo('index.test', 443)"])
    assert empty.allow_refused()


def test_a_lock_that_cannot_be_understood_stops_its_unit_and_loses_nothing(home, registry):
    registry.npm("server", "1.0.0")
    home.run("add", "p", "--", "npx", "server", "{}")
    home.run("shutdown")
    registry.npm("server", "2.0.0")
    registry.requests.clear()
    [lock], kept = home.mcpd.glob("state/packages/*/lock.json"), releases(home)
    sound = lock.read_bytes()

    for content, cause, fix in (
        (sound[:20], "is damaged", "restore it"),
        (b'{"format": 2, "releases": []}', "is from a newer mcpd", "upgrade"),
    ):
        lock.write_bytes(content)
        for words in ["call", "--unit=p", "evaluate"], ["update"], ["add", "q", "npx", "server"]:
            said = home.run(*words, status=1)
            assert f"{lock} {cause}" in said and f"fix: {fix}" in said
        assert (releases(home), lock.read_bytes(), registry.requests) == (kept, content, [])

    lock.write_bytes(sound)
    assert evaluate(home.client("p"), "1 + 1") == {"value": 2} and registry.requests == []


def test_a_release_outlives_its_interpreter_until_another_is_installed(home, registry):
    registry.npm("server", "1.0.0")
    home.unit("p", command=["npx", "server", "{}"])
    home.run("update")
    [lock], kept = home.mcpd.glob("state/packages/*/lock.json"), releases(home)
    lock.write_text(lock.read_text().replace('"interpreter":"', '"interpreter":"/gone'))
    registry.files.clear()

    home.run("update", status=1)
    assert releases(home) == kept
