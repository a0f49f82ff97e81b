"""A server is stopped before it fills its home or a disk, and its neighbours are not."""

import os
import shutil
import subprocess
import sys

import pytest

from mcpd.base.files import remove_tree
from mcpd.launcher.disk_rules import DiskAccount, poll_interval
from mcpd_sandbox.folder_walk import entries
from tests.support import eventually
from tests.support.home import Home

M = 1 << 20
PRELUDE = """
import time
def put(name, size=1 << 20):
    file = open(name, 'wb', buffering=0)
    file.write(bytes(size))
    return file
"""
WAYS = {
    "small": "[put(str(n), 1).close() for n in range(4000)]",
    "several": "[put(str(n), 4 << 20).close() for n in range(4)]",
    "allocated": "[os.posix_fallocate(os.open(str(n), 66), 0, 4 << 20) for n in range(4)]",
    "deleted": "held.extend((put('x', 4 << 20), os.remove('x')) for _ in range(4))",
    "deep": "[(os.mkdir('d'), os.chdir('d')) for _ in range(1200)]\n"
    "[put(str(n)).close() for n in range(16)]",
    "unreadable": "os.mkdir('d', 0o300), [put(f'd/{n}').close() for n in range(16)]",
}


@pytest.fixture
def user_home(tmp_path):
    """Yield a Home whose daemon cannot ignore file modes, even if root runs the tests."""
    program = None
    if os.getuid() == 0:
        program = tmp_path / "as-user"
        mcpd = os.path.join(os.path.dirname(sys.executable), "mcpd")
        drop = "setpriv --bounding-set=-dac_override,-dac_read_search"
        program.write_text(f'#!/bin/sh\nexec {drop} {mcpd} "$@"\n')
        program.chmod(0o755)
    made = Home(tmp_path, program)
    yield made
    made.close()
    remove_tree(made.mcpd)  # pytest cannot remove a tree as deep as one of these.


@pytest.fixture
def small_disk(home):
    """Start the daemon with a 96M disk for homes and `work`, and return its path from outside."""
    disk = home.folder("mcpd/state/homes")
    script = 'mount -t tmpfs -o size=96m none "$0" && mkdir "$0/work"'
    script += ' && mount --bind "$0/work" "$1"'
    script += ' && exec setpriv --inh-caps=-all --ambient-caps=-all "$2" status'
    command = ["unshare", "-Ucm", "--keep-caps", "sh", "-c", script]
    command += [disk, home.folder("work"), home.program]
    subprocess.run(command, env=home.environment, check=True, stdout=subprocess.DEVNULL)
    return f"/proc/{home.daemon().pid}/root{disk}"


def reason_for_stopping(home, name):
    eventually(lambda: home.status(name)["state"] == "quarantined")
    return home.status(name)["reason"]


def test_a_home_is_capped_however_it_is_filled(user_home):
    for name in WAYS:
        user_home.puppet(name, limits={"disk": "8M"}, restart={"burst": 0})
    client = user_home.client()
    for name, code in WAYS.items():
        client.call(f"{name}__evaluate", code=f"{PRELUDE}{code}\n0")
    for name in WAYS:
        reason = reason_for_stopping(user_home, name)
        assert "more than its disk limit (8M)" in reason and f"homes/{name}/unit" in reason
    assert (user_home.mcpd / "state/homes/several/unit/0").stat().st_size == 4 * M


def test_one_write_cannot_go_far_past_the_cap(home):
    home.puppet(limits={"disk": "8M"}, restart={"burst": 0})
    home.client().call("p__evaluate", code="os.posix_fallocate(os.open('x', 66), 0, 64 << 20)")
    assert (home.mcpd / "state/homes/p/unit/x").stat().st_size < 10 * M


@pytest.mark.parametrize("files", [1, 300])
def test_a_home_that_is_over_the_cap_opens_but_cannot_grow(home, files):
    home.file("mcpd/state/homes/p/unit/old", "x" * 16 * M)
    for number in range(files):
        home.file(f"mcpd/state/homes/p/unit/old-{number}")
    home.puppet(limits={"disk": "8M"}, restart={"burst": 0})
    client = home.client()
    append = f"{PRELUDE}open('old', 'ab', buffering=0).write(b'more'), time.sleep(0.3)"
    assert client.value("p__evaluate", code=append) == {"value": [4, None]}
    client.call("p__evaluate", code=f"{PRELUDE}[put(str(n)).close() for n in range(16)]")
    assert "disk limit" in reason_for_stopping(home, "p")


@pytest.mark.parametrize("is_granted", [False, True])
def test_the_server_that_fills_a_disk_is_stopped_and_no_other(home, small_disk, is_granted):
    work = home.root / "work"
    home.puppet("hog", files={"write": [work] if is_granted else []}, restart={"burst": 0})
    home.puppet("modest", files={"write": [work]})
    home.run("reload")
    client = home.client()
    client.value("modest__evaluate", code=f"{PRELUDE}put('earlier', 20 << 20).close()")
    modest = home.pids("modest")

    folder = work if is_granted else "."
    fill = f"[(put(f'{folder}/{{n}}').close(), time.sleep(0.01)) for n in range(99)]"
    client.call("hog__evaluate", code=PRELUDE + fill)
    reason = reason_for_stopping(home, "hog")
    assert "filling the disk" in reason and (str(work) if is_granted else "homes/hog") in reason
    assert shutil.disk_usage(small_disk).free > 8 * M
    note = f"{PRELUDE}put('note', 999).close(), time.sleep(0.2)"
    assert client.value("modest__evaluate", code=note) == {"value": [None, None]}
    assert home.pids("modest") == modest


def test_only_what_is_taken_from_the_reserve_counts():
    assert not DiskAccount(reserve=50 * M, room=100 * M).charge(10 * M, growth=40 * M)
    assert DiskAccount(reserve=50 * M, room=100 * M).charge(10 * M, growth=90 * M)
    assert not DiskAccount(reserve=50 * M, room=M).charge(0, growth=20_000)


def test_a_roomy_disk_is_seldom_read():
    assert poll_interval(100 << 30, 10 << 30) == 10


def test_a_walk_follows_no_link_and_counts_a_file_once(tmp_path):
    (tmp_path / "file").write_text("x")
    os.link(tmp_path / "file", tmp_path / "second name")
    (tmp_path / "link").symlink_to("/usr")
    (tmp_path / "closed").mkdir(0)
    assert len(list(entries(tmp_path))) == 3
    assert (tmp_path / "closed").stat().st_mode & 0o777 == 0
