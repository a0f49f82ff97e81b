"""No process outlives the daemon, however it dies."""

import contextlib
import time
from pathlib import Path

import psutil

from mcpd_sandbox.cgroups import own_group
from tests.support import eventually
from tests.support.home import is_alive

STUBBORN = """
import signal, subprocess
signal.signal(signal.SIGTERM, signal.SIG_IGN)
escape = ['/usr/bin/setsid', '--fork', sys.executable, '-c', 'import time; time.sleep(600)']
subprocess.run([*escape, sys.argv[0]], stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL)
"""


def survivors(home):
    """Every sandbox has the puppet's path on a command line, from its first process to its last."""
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if home.script in process.cmdline() and is_alive(process):
                found.append(process)
    return found


def test_sigkill_of_the_daemon_takes_every_descendant(home):
    home.puppet(options={"at_start": STUBBORN})
    home.run("start", "p")
    assert len(survivors(home)) == 4  # bubblewrap twice, the server, and its runaway child
    home.kill(home.daemon())
    eventually(lambda: not survivors(home))


def test_sigkill_in_the_middle_of_launches_leaves_nothing(home):
    caught_starting = 0
    for delay in 0, 0.002, 0.005, 0.01, 0.02, 0.04:
        daemon = home.daemon()
        for number in range(6):
            # A server that does start never reads its input, so only a signal can end it.
            home.puppet(f"p{number}", options={"at_start": "import time; time.sleep(600)"})
        client = home.connect()
        client.send("initialize", protocolVersion="2025-11-25", capabilities={})
        while not daemon.children():
            pass
        time.sleep(delay)
        caught_starting += len(daemon.children())
        home.kill(daemon)
        client.close()
        eventually(lambda: not survivors(home))
    assert caught_starting


def test_a_server_that_ignores_its_input_closing_and_sigterm_is_killed(home):
    home.puppet(options={"at_start": STUBBORN, "at_end": "import time; time.sleep(600)"})
    home.run("start", "p")
    home.run("stop", "p")
    assert survivors(home) == []


def test_each_instance_has_a_cgroup_where_one_can_be_made_and_none_is_left(home):
    home.puppet()
    for _ in range(2):
        home.client().call("p__echo")
    root = home.status()["daemon"]["cgroup"]
    groups = {Path(f"/proc/{pid}/cgroup").read_text() for pid in home.pids("p")}

    assert (root and Path(root).parent) == own_group()
    assert len(groups) == (2 if root else 1)
    home.run("shutdown")
    assert not (root and Path(root).exists())
