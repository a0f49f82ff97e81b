"""A unit that is slow or fails to load costs no other unit anything."""

import os
import threading

import pytest
import trio

from mcpd.base.paths import Paths
from mcpd.confine import preflight
from mcpd.loader import reloader
from tests.support import MODERN, eventually
from tests.support.home import Home
from tests.support.installs import ORDINARY_UID, public_folder


@pytest.fixture
def ordinary_home():
    with public_folder() as root:
        home = Home(root, uid=ORDINARY_UID)
        yield home
        home.close()


def keep_npm_on_loopback(home, listener):
    home.file("user/.npmrc", f"registry=http://127.0.0.1:{listener.getsockname()[1]}\n")


def tool_units(client):
    return {name.partition("__")[0] for name in client.names()}


def test_an_npx_in_an_unreadable_folder_breaks_only_its_own_unit(ordinary_home, listener):
    home = ordinary_home
    keep_npm_on_loopback(home, listener)
    home.puppet()
    client = home.client()
    process, daemon = client.value("p__pid"), home.daemon()
    locked = home.file("locked/bin/npx").parent.parent
    locked.chmod(0)
    home.unit("bad", command=[locked / "bin/npx", "server"])

    assert home.client().value("p__pid")
    assert "Permission denied" in home.run("status", "bad")
    home.puppet("later")
    eventually(lambda: "later" in tool_units(client))  # the edit watcher is alive
    assert client.value("p__pid") == process and home.daemon() == daemon
    home.run("shutdown")
    assert home.client().value("p__pid")


def test_a_version_manager_that_hangs_delays_no_other_unit(home, listener):
    """The manager waits for a pipe that nobody writes to, and notes each time that it is run."""
    keep_npm_on_loopback(home, listener)
    pipe = home.root / "pipe"
    os.mkfifo(pipe)
    runs = home.file("runs")
    manager = f"#!/bin/sh\necho >> {runs}\nread line < {pipe}"
    home.file("user/.nodenv/bin/nodenv", manager).chmod(0o755)
    for name in "node", "npx":
        home.file(f"user/.nodenv/shims/{name}", "#!/bin/sh").chmod(0o755)
    home.puppet()
    client = home.client("p")
    home.unit("slow", command=["~/.nodenv/shims/npx", "server"])
    assert home.status("slow")["state"] != "invalid" and runs.read_text() == ""

    home.connect("slow", revision=MODERN).send("tools/list")
    eventually(runs.read_text)
    home.puppet("later")
    assert client.value("pid") and home.client("later").names()
    # This fails if the manager has timed out, that is, if the requests above waited for it.
    os.close(os.open(pipe, os.O_WRONLY | os.O_NONBLOCK))


def with_reloader(home, test):
    async def apply(snapshot):
        pass

    async def main():
        loader = reloader.Reloader(Paths.find(str(home.mcpd)))
        await loader.load()
        async with trio.open_nursery() as nursery:
            nursery.start_soon(loader.run, apply)
            await test(loader)
            nursery.cancel_scope.cancel()

    trio.run(main)


def test_a_refused_unit_causes_a_full_load_only_when_its_fault_is_gone(home):
    home.puppet(files={"read": [home.root / "missing"]})
    home.file("mcpd/units/typo.toml", "command = [")

    async def test(loader):
        first = loader.snapshot
        await loader.refresh()
        assert loader.snapshot is first and first.units["p"].problems
        home.folder("missing")
        await loader.refresh()
        assert not loader.snapshot.units["p"].problems

    with_reloader(home, test)


def test_a_check_that_hangs_or_raises_holds_back_no_other_edit(home, monkeypatch):
    released, hung = threading.Event(), []

    def check(unit, system):
        if unit.command[0] == "hangs":
            hung.append(unit)
            released.wait()
        elif unit.command[0] == "raises":
            raise PermissionError(13, "Permission denied", "/locked")

    monkeypatch.setattr(preflight, "check_quickly", check)
    for name in "hangs", "raises":
        home.unit(name, command=[name])

    async def test(loader):
        home.puppet()
        await loader.refresh()
        assert loader.snapshot.units["p"].unit and len(hung) == 1
        [problem] = loader.snapshot.units["raises"].problems
        assert problem.cause == "cannot read /locked: Permission denied"

    try:
        with_reloader(home, test)
    finally:
        released.set()


def test_a_client_that_connects_right_after_a_save_sees_the_edit(home):
    home.status()
    for number in range(3):
        home.puppet(env={"NUMBER": str(number)})
        seen = home.client("p").value("evaluate", code="__import__('os').environ['NUMBER']")
        assert seen == {"value": str(number)}
