"""No call crashes, stalls or bloats the broker, which all sandboxes share."""

import os

import psutil
import pytest

from mcpd_sandbox.broker.listening import call_numbers
from tests.support import eventually
from tests.support.attempts import attempt


@pytest.fixture
def broker(shared, client):
    """It must end each test with the descriptors and threads that it had."""
    attempt(client, "1")
    [process] = [
        each for each in shared.daemon().children() if "broker.serving" in str(each.cmdline())
    ]
    before = process.num_fds(), process.num_threads()
    yield process
    eventually(lambda: (process.num_fds(), process.num_threads()) == before)
    assert attempt(client, "open('/etc/passwd').close()") is None


def test_odd_arguments_get_an_answer(client, folder, broker):
    code = """
import ctypes, random
libc, draw = ctypes.CDLL(None), random.Random(1)
words = [0, -1, -100, 2**31, 2**63, 4095, 0x100, 0x1000, 0o101, os.open('.', 0), b'']
words += [b'a', b'a/', b'\\xff\\n', b'a/' * 2047, b'a' * 5000, b'\\1\\0a', b'user.a']
def call(number):
    arguments = draw.choices(words, k=6)
    buffer = lambda word: ctypes.create_string_buffer(word, 70000)
    libc.syscall(number, *(buffer(a) if type(a) is bytes else ctypes.c_long(a) for a in arguments))
if not os.fork():
    os.close(0)
    for number in numbers * 40:
        call(number)
    os._exit(0)
os.wait()[1]
"""
    numbers = [number for name, number in call_numbers().items() if name != "seccomp"]
    assert attempt(client, f"numbers = {numbers}{code}") == 0


def test_links_cannot_add_up_to_an_endless_path(client, folder, broker):
    for number in range(20):
        (folder / str(number)).symlink_to(f"{number + 1}/{'.git/' * 800}")
    assert attempt(client, "open('0', 'w')") == "ENAMETOOLONG"


def test_a_long_way_takes_few_descriptors(client, folder, broker):
    (folder / "a").mkdir()
    (folder / "link").symlink_to("a/../" * 800 + "a")
    limits = broker.rlimit(psutil.RLIMIT_NOFILE)
    broker.rlimit(psutil.RLIMIT_NOFILE, (200, limits[1]))
    outcome = attempt(client, "os.listdir('link')")
    broker.rlimit(psutil.RLIMIT_NOFILE, limits)
    assert outcome == []


def test_a_process_may_die_in_the_middle_of_a_call(client, folder, broker):
    code = """
import time
for number in range(100):
    child = os.fork()
    while not child:
        os.mkdir(str(number)), os.rmdir(str(number))
    time.sleep(0.002)
    os.kill(child, 9), os.wait()
os.mkdir('after')
"""
    assert attempt(client, code) is None


def test_an_open_that_waits_holds_up_nothing_and_ends_with_its_caller(client, folder, broker):
    os.mkfifo(folder / "pipe")
    threads = broker.num_threads()
    child = attempt(client, "os.fork() or os.open('pipe', os.O_RDONLY)")
    eventually(lambda: broker.num_threads() > threads)
    assert attempt(client, "open('file', 'w').write('x')") == 1
    attempt(client, f"os.kill({child}, 9), os.wait()")


def test_a_lease_cannot_make_the_broker_wait(client, folder):
    code = "import fcntl\nfcntl.fcntl(os.open('file', os.O_CREAT), fcntl.F_SETLEASE, fcntl.F_RDLCK)"
    assert attempt(client, code) == "EINVAL"


def test_a_missing_path_does_not_mean_the_working_folder(client, folder):
    assert attempt(client, "import ctypes\nctypes.CDLL(None).chmod(None, 0)") == -1


def test_a_sandbox_that_ends_leaves_nothing_in_the_broker(shared, client, folder, broker):
    shared.puppet("brief", files={"write": [folder]}, cwd=folder)
    eventually(lambda: "brief" in shared.run("status"))
    code = "import socket\nsocket.socket(socket.AF_UNIX).bind('own')"
    assert attempt(shared.client(), code, "brief") is None
    shared.run("stop", "brief")
