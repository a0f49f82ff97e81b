"""Versions are those that npx and uvx choose, and only `mcpd update` changes them."""

import json
import os
import shutil
import sys
import sysconfig
from pathlib import Path

import pytest

from mcpd.packages import contents
from mcpd.packages.launchers import Package
from mcpd.packages.registries import InstallError


def lock_file(home):
    [file] = home.mcpd.glob("state/packages/*/lock.json")
    return file


def lock(home):
    return json.loads(lock_file(home).read_text())


def start(home, status=0):
    return home.run("call", "--unit=p", "evaluate", '{"code": "1"}', status=status)


def publish(registry, launcher, version):
    if launcher == "npx":
        registry.npm("helper", version, bin={})
        registry.npm("server", version, dependencies={"helper": "*"})
    else:
        registry.wheel("helper", version)
        registry.wheel("server", version, requires=["helper"])


def test_uv_does_not_pass_over_a_version_that_needs_a_build(home, registry):
    registry.wheel("server", "1.0")
    registry.wheel("server", "2.0", requires=["helper"])
    registry.source("helper", "3.0")
    home.unit("p", command=["uvx", f"--default-index={registry.url}/simple", "server"])

    assert "server 2.0" in home.run("update")


def test_latest_means_the_tag_as_it_does_for_npx(home, registry):
    registry.npm("server", "1.0.0")
    registry.npm("server", "2.0.0", engines={"node": ">=999"})
    home.unit("p", command=["npx", "server@latest"])

    assert "server 2.0.0" in home.run("update")


def test_uv_takes_the_python_that_uvx_would(home, registry):
    prefix = home.folder("user/.local/share/uv/python/cpython-3.99.0-linux-x86_64-gnu")
    library = Path(sysconfig.get_path("stdlib"))
    for name in "bin", "lib":
        (prefix / name).mkdir()
    (prefix / "lib" / library.name).symlink_to(library)
    python = shutil.copy(sys.executable, prefix / "bin/python3")
    publish(registry, "uvx", "1.0.0")
    home.unit("p", command=["uvx", f"--default-index={registry.url}/simple", "server", "{}"])

    start(home)

    assert lock(home)["current"]["interpreter"] == str(python)


@pytest.mark.parametrize("launcher", ["npx", "uvx"])
def test_a_lost_interpreter_or_folder_changes_no_version(home, registry, launcher):
    flags = [f"--default-index={registry.url}/simple"] if launcher == "uvx" else []
    home.unit("p", command=[launcher, *flags, "server", "{}"])
    for version in "1.0.0", "2.0.0":
        publish(registry, launcher, version)
        home.run("update")
    publish(registry, launcher, "3.0.0")
    before, file = lock(home), lock_file(home)

    file.write_text(file.read_text().replace('"interpreter":"', '"interpreter":"/gone', 1))
    start(home)
    assert lock(home)["current"]["versions"] == {"server": "2.0.0", "helper": "2.0.0"}
    assert lock(home)["previous"] == before["previous"]

    home.run("shutdown")
    shutil.rmtree(file.with_name(before["previous"]["folder"]))
    home.run("update", "--rollback", "p")
    start(home)
    assert lock(home)["current"]["versions"] == {"server": "1.0.0", "helper": "1.0.0"}
    assert lock(home)["previous"]["version"] == "2.0.0"


def test_a_release_without_a_copy_of_npms_lock_is_restored_exactly_or_not_at_all(home, registry):
    publish(registry, "npx", "1.0.0")
    home.unit("p", command=["npx", "server", "{}"])
    home.run("update")

    def lose_release():
        home.run("shutdown")
        folder = lock_file(home).with_name(lock(home)["current"]["folder"])
        shutil.rmtree(folder)
        folder.with_suffix(".json").unlink(missing_ok=True)

    lose_release()
    registry.npm("server", "2.0.0")
    start(home)
    before = lock(home)
    assert before["current"]["version"] == "1.0.0"

    lose_release()
    registry.npm("helper", "2.0.0", bin={})
    assert "helper 1.0.0 cannot be had" in start(home, status=1)
    assert lock(home) == before


def test_a_lock_cannot_name_a_folder_elsewhere(home, registry):
    registry.npm("server", "1.0.0")
    home.unit("p", command=["npx", "server", "{}"])
    home.run("update")
    edited = lock(home)
    edited["current"]["folder"] = str(home.user)
    lock_file(home).write_text(json.dumps(edited))

    assert "is damaged" in start(home, status=1)


def test_no_link_or_pipe_in_an_install_is_followed(home):
    package, release = Package("uv", ("server",), "server"), home.folder("release")
    for name in "pyvenv.cfg", "bin/server":
        home.file(f"outside/server/{name}")
    os.mkfifo(
        home.folder("outside/server/lib/3/site-packages/server-1.dist-info") / "direct_url.json"
    )
    (release / "tools").symlink_to(home.root / "outside")
    with pytest.raises(InstallError, match="has no program"):
        contents.of_uv(package, release, [])

    (release / "tools").unlink()
    (home.root / "outside").rename(release / "tools")
    home.folder("private/secret-2.dist-info")
    (home.folder("release/tools/server/lib/4") / "site-packages").symlink_to(home.root / "private")
    assert contents.of_uv(package, release, []).versions == {"server": "1"}
