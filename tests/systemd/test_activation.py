"""The daemon's side of socket activation and notification, with the test as systemd."""

import contextlib
import os
import select
import signal
import socket
import subprocess

import psutil
import pytest

from tests.support import MODERN, WAIT_TIMEOUT, eventually, failure_of
from tests.support.home import is_alive


class Manager:
    def __init__(self, home, listener, notices):
        self._home, self._listener, self._notices = home, listener, notices
        self.started = []

    def start(self):
        environment = self._home.environment | {
            "LISTEN_FDS": "1",
            "NOTIFY_SOCKET": "@" + self._notices.getsockname()[1:].decode(),
            "WATCHDOG_USEC": "300000",
        }
        script = 'LISTEN_PID=$$ SYSTEMD_EXEC_PID=$$ exec "$0" serve 3<&0 </dev/null'
        command = ["/bin/sh", "-c", script, self._home.program]
        self.started.append(subprocess.Popen(command, env=environment, stdin=self._listener))
        return self.started[-1]

    def is_wanted(self, within):
        """Whether a connection waits, for which systemd would start the service."""
        return bool(select.select([self._listener], [], [], within)[0])

    def await_notice(self, wanted):
        while self._notices.recv(64) != wanted:
            pass


@pytest.fixture
def manager(home):
    with (
        socket.socket(socket.AF_UNIX) as listener,
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notices,
    ):
        with contextlib.chdir(home.mcpd):
            listener.bind("mcpd.sock")
        listener.listen()
        notices.bind("")  # the kernel picks an abstract name
        notices.settimeout(WAIT_TIMEOUT)
        yield (made := Manager(home, listener, notices))
        for daemon in made.started:
            daemon.terminate()
            daemon.wait()


def test_it_reports_its_life_and_leaves_the_socket_to_systemd(home, manager):
    daemon = manager.start()
    for notice in b"READY=1", b"WATCHDOG=1", b"WATCHDOG=1":
        manager.await_notice(notice)
    assert home.status()["daemon"]["pid"] == daemon.pid

    daemon.terminate()
    manager.await_notice(b"STOPPING=1")
    assert daemon.wait() == 0 and (home.mcpd / "mcpd.sock").is_socket()
    assert "daemon info: listening" in home.run("logs")


def test_an_idle_socket_is_neither_woken_by_shutdown_nor_stolen_by_serve(home, manager):
    inode = (home.mcpd / "mcpd.sock").stat().st_ino
    assert home.run("shutdown") == "The daemon is not running.\n"
    assert not manager.is_wanted(within=0)
    assert "a daemon is listening" in home.run("serve", status=1)
    assert (home.mcpd / "mcpd.sock").stat().st_ino == inode


def test_a_silent_client_does_not_wake_the_socket_after_a_shutdown(home, manager):
    home.puppet(options={"at_end": "import time; time.sleep(1.5)"})
    manager.start()
    client = home.client(revision=MODERN)
    client.send("subscriptions/listen", notifications={"toolsListChanged": True})
    client.expect("subscriptions/acknowledged")
    client.call("p__echo")
    home.run("shutdown")
    assert not manager.is_wanted(within=3)
    client.begin("p__echo")
    assert manager.is_wanted(within=WAIT_TIMEOUT)


def test_a_call_made_while_servers_stop_waits_for_the_next_daemon(home, manager):
    stubborn = "import signal, time; signal.signal(signal.SIGTERM, signal.SIG_IGN); time.sleep(60)"
    home.puppet(options={"at_end": stubborn}, share="all")
    old, client = manager.start(), home.client()
    held = client.begin("p__hold")
    client.call("p__echo")

    old.terminate()
    assert "may have taken effect" in failure_of(client.result(held))
    shim = psutil.Process(client.process.pid)
    eventually(lambda: not shim.net_connections("unix"))
    assert old.poll() is None
    waiting = client.begin("p__echo")
    manager.start()
    assert not client.result(waiting).get("isError")


def test_the_service_finds_commands_by_the_path_of_the_users_shell(home, manager):
    folder = home.folder("user/.nvm/versions/node/v22.0.0/bin")
    (folder / "from-nvm").symlink_to("/usr/bin/python3")
    home.unit("p", command=["from-nvm", "-IS", home.script], files={"read": [home.script]})
    home.run("check", env=home.environment | {"PATH": f"{folder}:/usr/bin"})
    manager.start()
    assert home.client().value("p__echo") == {}


def test_a_daemon_stuck_until_the_watchdog_aborts_it_says_where(home, manager, capfd):
    daemon = manager.start()
    manager.await_notice(b"READY=1")
    psutil.Process(daemon.pid).rlimit(psutil.RLIMIT_CORE, (0, 0))
    daemon.send_signal(signal.SIGABRT)
    assert daemon.wait() == -signal.SIGABRT and "mcpd/daemon/main.py" in capfd.readouterr().err
    manager.start()  # which removes the cgroup that was left
    manager.await_notice(b"READY=1")


def test_a_daemon_gives_way_when_its_socket_is_replaced(home):
    daemon = home.daemon()
    with socket.socket(socket.AF_UNIX) as successor, contextlib.chdir(home.mcpd):
        successor.bind("next.sock")
        os.replace("next.sock", "mcpd.sock")
        eventually(lambda: not is_alive(daemon))
    assert (home.mcpd / "mcpd.sock").is_socket()
    assert "removed or replaced" in home.run("logs")
