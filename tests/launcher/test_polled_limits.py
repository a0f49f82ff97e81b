"""Without cgroup controllers, memory in files is counted and a server gets a lower priority."""

import os
from pathlib import Path

import pytest

from tests.support import eventually

PRELUDE = """
import ctypes, mmap, time
def fill(file, megabytes):
    for _ in range(megabytes):
        os.write(file, bytes(1 << 20))
    return file
def create(path):
    return os.open(path, os.O_CREAT | os.O_RDWR)
libc = ctypes.CDLL(None)
libc.shmat.restype = ctypes.c_void_p
def segment(megabytes):
    address = libc.shmat(libc.shmget(0, megabytes << 20, 0o600), None, 0)
    ctypes.memset(address, 1, megabytes << 20)
    return ctypes.c_void_p(address)
"""
WAYS = {
    "memfd": "fill(os.memfd_create('x'), 80)",
    "folders": "fill(create('/tmp/x'), 40), fill(create('/dev/shm/x'), 40)",
    "segments": "[libc.shmdt(segment(10)) for _ in range(8)]",
}


@pytest.fixture(autouse=True)
def without_controllers(home):
    daemon = home.status()["daemon"]
    if daemon["limits"] == "kernel" or daemon["cpu_limited"]:
        pytest.skip("the kernel enforces the limits here")


def test_memory_that_no_process_maps_is_counted(home):
    for name in WAYS:
        home.puppet(name, limits={"memory": "64M"}, restart={"burst": 0})
    home.run("reload")
    client = home.client()
    for name, code in WAYS.items():
        client.call(f"{name}__evaluate", code=PRELUDE + code)
        eventually(lambda: home.status(name)["state"] == "quarantined")  # noqa: B023
        assert "memory limit" in home.status(name)["reason"]


def test_memory_that_several_processes_hold_and_map_is_counted_once(home):
    home.puppet(limits={"memory": "150M"})
    home.run("reload")
    code = """
files = fill(os.memfd_create('x'), 36), fill(create('/dev/shm/x'), 36)
held.extend(mmap.mmap(file, 0) for file in files), segment(36)
for _ in range(2):
    if os.fork() == 0:
        [pages.find(b'x') for pages in held], time.sleep(99)
time.sleep(1.5)"""
    assert home.client().value("p__evaluate", code=PRELUDE + code) == {"value": None}
    assert 108 << 20 < home.status("p")["memory"] < 150 << 20


def test_a_server_has_a_lower_priority_and_cannot_raise_it(home):
    home.puppet()
    home.run("reload")
    client = home.client()
    assert client.value("p__evaluate", code="os.nice(0)")["value"] > os.nice(0)
    assert client.value("p__evaluate", code="os.nice(-1)") == {"errno": "EPERM"}
    session = Path(f"/proc/{home.pids('p')[0]}/autogroup")
    if session.exists():
        eventually(lambda: client.call("p__pid") and "nice 5" in session.read_text())


def test_no_cpu_limit_is_shown_that_is_not_in_force(home):
    home.puppet()
    for shown in home.run("explain", "p"), home.run("status"):
        assert "CPU is not limited" in " ".join(shown.split()) and "cores" not in shown
