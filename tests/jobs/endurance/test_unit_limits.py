"""A unit just below each limit works, and a unit far above it is refused."""

import contextlib
import resource
import socket
import subprocess

import pytest

from mcpd.base.paths import Paths
from mcpd.systemd import unit_files
from mcpd.systemd.manager import SystemdError
from tests.support import PYTHON, WAIT_TIMEOUT, value_of


def check(home, status):
    """Return what `mcpd check` says when it has 256 MiB for its data."""
    done = subprocess.run(
        ["prlimit", f"--data={256 << 20}", home.program, "check"],
        env=home.environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=3 * WAIT_TIMEOUT,
        check=False,
    )
    assert done.returncode == status and "Traceback" not in done.stdout, done.stdout
    return done.stdout


def test_a_units_name_and_file(home):
    file = home.puppet("n" * 32)
    with file.open("a") as stream:
        stream.write("[env]\n" + "".join(f'V{n:05} = "{"x" * 40}"\n' for n in range(5000)))
        stream.write("#" * ((256 << 10) - stream.tell()))
    check(home, 0)
    with file.open("a") as stream:
        stream.truncate(10 << 30)
    home.puppet("n" * 250)
    said = check(home, 1)
    assert "at most 256 KiB" in said and "at most 32 letters" in said


def test_a_rate(home):
    home.puppet(tools={"rate": "100000/d"})
    check(home, 0)
    home.puppet(tools={"rate": "999999999/d"})
    assert "100,000" in check(home, 1)


def test_the_path_of_the_services_socket():
    def render(length):
        return unit_files.render(Paths.find("/".ljust(length - len("/mcpd.sock"), "x")), PYTHON)

    assert render(107)
    with pytest.raises(SystemdError, match="over 107 bytes"):
        render(108)


def test_a_secrets_value(home, capped):
    huge = home.file("vault/huge")
    with huge.open("a") as stream:
        stream.truncate(10 << 30)
    home.puppet(secrets={"KEY": {}})
    home.puppet("q", secrets={"KEY": {"file": huge}})
    value = "Kq7wX9z-" * (8 << 10)
    assert "over 64 KiB" in home.run("secret", "set", "p", "KEY", stdin=value * 500, status=1)
    home.run("secret", "set", "p", "KEY", stdin=value)
    capped(100)
    client = home.client()
    held = client.value("p__evaluate", code="len(os.environ['KEY']), os.environ['KEY']")
    assert held == {"value": [64 << 10, "[redacted]"]}
    assert "over 64 KiB" in home.run("start", "q", status=1)


def test_a_write_grant_may_hold_any_number_of_repositories(home):
    def count_mounts():
        return home.run("shell", "p", "--", "cat", "/proc/self/mountinfo").count("\n")

    grant = home.folder("grant")
    home.puppet(files={"write": [grant]})
    with_none = count_mounts()
    for n in range(5000):
        home.folder(f"grant/{n}/.git/hooks")

    assert count_mounts() == with_none
    home.run("shell", "p", "--", "touch", f"{grant}/4999/notes")
    home.run("shell", "p", "--", "touch", f"{grant}/4999/.git/hooks/pre-commit", status=1)


def test_listeners_in_a_sandbox(home):
    def allow(ranges):
        entries = [f"n{n}.invalid:2000-3023" for n in range(ranges)]
        home.puppet(network={"allow": entries}, limits={"start_timeout": "100s"})

    allow(8)
    home.run("start", "p", timeout=100)
    assert home.daemon().num_fds() > 8192
    home.run("shutdown")
    allow(5000)
    assert "8,192" in check(home, 1)


CONNECT = """
import resource, socket
resource.setrlimit(resource.RLIMIT_NOFILE, [resource.getrlimit(resource.RLIMIT_NOFILE)[1]] * 2)
def is_carried():
    try:
        held.append(link := socket.create_connection(("127.0.0.1", %d)))
        return link.recv(1) == b"!"
    except ConnectionError:
        return False
sum(is_carried() for _ in range(512))"""


def test_connections_of_a_sandbox(home, capped):
    resource.setrlimit(resource.RLIMIT_NOFILE, [resource.getrlimit(resource.RLIMIT_NOFILE)[1]] * 2)
    with socket.create_server(("127.0.0.1", 0)) as server, contextlib.ExitStack() as stack:
        server.settimeout(WAIT_TIMEOUT)
        port = server.getsockname()[1]
        home.puppet(network={"allow": [f"localhost:{port}"]})
        capped(200)
        client = home.client()
        for carried in 512, 512, 0, 0, 0, 0:
            call = client.begin("p__evaluate", code=CONNECT % port)
            for _ in range(carried):
                stack.enter_context(server.accept()[0]).send(b"!")
            assert value_of(client.result(call)) == {"value": carried}
    assert "1,024 connections open already" in home.log("p")
