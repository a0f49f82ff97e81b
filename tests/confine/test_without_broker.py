"""What happens when the file broker dies, or cannot run on this machine."""

import subprocess
import sys

import pytest

from tests.support import eventually, failure_of
from tests.support.attempts import attempt

# As WSL2 does with mirrored networking, this holds the one seccomp listener that a process tree
# can have. Its filter concerns only a call that nobody makes.
SUPERVISOR = """
import ctypes, struct, subprocess, sys
from mcpd_sandbox import libseccomp
from mcpd_sandbox.broker import kernel

program = libseccomp.compile_filter([libseccomp.Rule(libseccomp.NOTIFY, "reboot")])
code = ctypes.create_string_buffer(program)
header = struct.pack("HP", len(program) // 8, ctypes.addressof(code))
kernel.syscall(libseccomp.number_of("prctl"), 38, 1, 0, 0, 0)
kernel.syscall(libseccomp.number_of("seccomp"), 1, 8, header)
sys.exit(subprocess.call(sys.argv[1:]))
"""


@pytest.fixture
def supervised(home):
    command = [sys.executable, "-c", SUPERVISOR, home.program, "serve"]
    with subprocess.Popen(command, env=home.environment, stderr=subprocess.DEVNULL):
        eventually((home.mcpd / "mcpd.sock").exists)
        yield home
        home.run("shutdown")


def test_a_unit_with_grants_is_refused_and_one_without_runs(supervised):
    supervised.puppet(files={"read": [supervised.folder("user/notes")]})
    supervised.puppet("bare")
    client = supervised.client()
    said = failure_of(client.call("p__echo"))
    assert "WSL2" in said and "weaker_file_protection" in said
    assert attempt(client, "os.environ['HOME']", "bare") == "/mcpd/home"


def test_the_weaker_setting_protects_by_mounts(supervised):
    config = supervised.file("user/project/.git/config")
    key = supervised.file("user/project/.env", "TOKEN=1")
    supervised.settings(weaker_file_protection=True)
    supervised.puppet(files={"write": ["~/project"]})
    client = supervised.client()
    assert attempt(client, f"open('{key.parent}/new', 'w').write('x')") == 1
    assert attempt(client, f"open('{config}', 'w')") == "EROFS"
    assert attempt(client, f"open('{key}')") == "EACCES"


def test_servers_are_restarted_when_the_broker_dies(home):
    file = home.file("user/notes/todo", "milk")
    home.puppet(files={"read": ["~/notes"]})
    client = home.client()
    before = client.value("p__pid")
    [broker] = (each for each in home.daemon().children() if "broker" in "".join(each.cmdline()))
    broker.kill()
    eventually(lambda: "file broker ended" in home.log("p"))
    assert attempt(client, f"open('{file}').read()") == "milk"
    assert client.value("p__pid") != before
