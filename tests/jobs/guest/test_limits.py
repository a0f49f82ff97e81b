"""The kernel's limits and the network rules hold for an ordinary user's service."""

import pytest

from tests.support import failure_of

pytestmark = pytest.mark.usefixtures("installed")


@pytest.fixture
def confined(guest):
    """Make a unit, and return a function that runs code in it through a client."""

    def make(**keys):
        guest.puppet("confined", **keys)
        client = guest.client("confined")
        return lambda code: client.value("evaluate", code=code)

    yield make
    guest.run("rm", ".config/mcpd/units/confined.toml")


def counter(guest, unit, file, name):
    [instance] = guest.status(unit)["instances"]
    lines = guest.run("cat", guest.cgroup_of(instance["pid"]) / file).split("\n")
    return int(dict(line.split() for line in lines)[name])


def test_a_server_that_outgrows_its_memory_is_killed_and_then_quarantined(guest):
    guest.puppet("greedy", limits={"memory": "48M"}, restart={"burst": 1})
    client, daemon = guest.client(), guest.service("MainPID")
    neighbour = client.value("p__pid")
    assert client.value("greedy__evaluate", code="len(b'x' * (8 << 20))") == {"value": 8 << 20}

    for _ in range(2):
        assert "memory" in failure_of(
            client.call("greedy__evaluate", code="len(b'x' * (96 << 20))")
        )
    unit = guest.status("greedy")
    assert unit["state"] == "quarantined" and "memory" in unit["reason"]
    assert "quarantined" in failure_of(client.call("greedy__echo"))
    assert client.value("p__pid") == neighbour and guest.service("MainPID") == daemon
    events = guest.run("cat", f"/sys/fs/cgroup{guest.service('ControlGroup')}/memory.events")
    assert "oom_group_kill 2" in events

    guest.systemctl("restart", "mcpd.service")
    assert guest.status("greedy")["state"] == "quarantined"
    guest.mcpd("release", "greedy")
    assert client.value("greedy__echo") == {}
    guest.run("rm", ".config/mcpd/units/greedy.toml")


def test_a_busy_server_gets_only_its_share_of_the_cpu(guest, confined):
    spin = """import time
began, used = time.monotonic(), time.process_time()
while time.monotonic() < began + 4: pass
(time.process_time() - used) / (time.monotonic() - began)"""
    assert confined(limits={"cpu": 0.25})(spin)["value"] < 0.35
    assert counter(guest, "confined", "cpu.stat", "nr_throttled") > 0


def test_a_server_cannot_fork_past_its_tasks(guest, confined):
    evaluate = confined(limits={"tasks": 16})
    fork = "import signal\nfor _ in range({}): os.fork() or signal.pause()\nTrue"
    assert evaluate(fork.format(4)) == {"value": True}
    assert evaluate(fork.format(16)) == {"errno": "EAGAIN"}


def test_a_server_reaches_the_port_that_it_is_allowed_and_no_other(guest, confined):
    mock = """if True:
        import socket, sys, threading
        allowed, other = (socket.create_server(("127.0.0.1", 0)) for _ in range(2))
        print(allowed.getsockname()[1], other.getsockname()[1], flush=True)
        threading.Thread(target=lambda: allowed.accept()[0].sendall(b"hello"), daemon=True).start()
        sys.stdin.read()"""
    with guest.spawn("python3", "-c", mock) as server:
        allowed, other = map(int, server.stdout.readline().split())
        evaluate = confined(network={"allow": [f"localhost:{allowed}"]})
        greeting = "import socket\nsocket.create_connection(('localhost', {})).recv(5).decode()"
        assert evaluate(greeting.format(allowed)) == {"value": "hello"}
        assert evaluate(greeting.format(other)) == {"errno": "ECONNREFUSED"}
