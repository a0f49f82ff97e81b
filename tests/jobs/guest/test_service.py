"""The daemon runs as a systemd user service."""

import contextlib
import json

import pytest

from tests.jobs.guest.machine import HOME, MCPD, eventually
from tests.support import failure_of

pytestmark = pytest.mark.usefixtures("installed")


@contextlib.contextmanager
def overridden(guest, settings):
    drop_in = HOME / ".config/systemd/user/mcpd.service.d/test.conf"
    guest.write(drop_in, f"[Service]\n{settings}\n".encode())
    guest.systemctl("daemon-reload")
    try:
        yield
    finally:
        guest.run("rm", "-r", drop_in.parent)
        guest.mcpd("install")


def test_install_starts_the_service_now_and_at_each_login(guest):
    assert guest.systemctl("is-enabled", "mcpd.socket", "mcpd.service").split() == ["enabled"] * 2
    assert guest.service("ActiveState") == "active"
    daemon = guest.status()["daemon"]
    assert daemon["pid"] == int(guest.service("MainPID")) and daemon["limits"] == "kernel"
    assert guest.run("stat", "--format=%a", daemon["socket"]) == "600"


def test_shutdown_stays_down_until_a_client_speaks_and_the_socket_starts_it(guest):
    client = guest.client("p")
    client.request("resources/subscribe", uri="x://one")
    guest.mcpd("shutdown")
    eventually(lambda: guest.service("SubState") == "dead")
    guest.run("sleep", 3)  # Meanwhile a shim with subscriptions looks for a new daemon.
    assert guest.mcpd("shutdown") == "The daemon is not running."
    assert guest.service("SubState") == "dead" and guest.service("NRestarts") == "0"

    assert client.value("echo") == {}
    assert guest.status()["daemon"]["pid"] == int(guest.service("MainPID"))


def test_a_plain_connection_to_the_socket_starts_it(guest):
    guest.systemctl("stop", "mcpd.service")
    script = """if True:
        import socket
        with socket.socket(socket.AF_UNIX) as plain:
            plain.connect(".local/state/mcpd/run/mcpd.sock")
            plain.sendall(b'{"jsonrpc": "2.0", "id": 1, "method": "ping"}\\n')
            print(plain.makefile().readline())"""
    assert json.loads(guest.run("python3", "-c", script))["result"] == {}
    assert guest.service("ActiveState") == "active"


def test_a_client_starts_the_service_if_its_socket_was_stopped(guest):
    guest.systemctl("stop", "mcpd.socket")
    assert guest.leftovers() == []
    guest.client()
    assert guest.status()["daemon"]["pid"] == int(guest.service("MainPID"))


@pytest.mark.parametrize(
    "blow", [["restart"], ["kill", "--kill-whom=main", "--signal=KILL"]], ids=["restart", "kill"]
)
def test_a_client_stays_connected_through(guest, blow):
    client = guest.client("p")
    held = client.begin("hold")
    client.call("echo")
    old = guest.status()
    guest.systemctl(*blow, "mcpd.service")

    assert "may have taken effect" in failure_of(client.result(held))
    eventually(lambda: guest.service("MainPID") not in ("0", str(old["daemon"]["pid"])))
    assert client.value("echo") == {}
    assert guest.status()["daemon"]["limits"] == "kernel"
    [server] = [each["pid"] for unit in old["units"] for each in unit["instances"]]
    assert not guest.exists(f"/proc/{server}")


def test_a_client_stays_connected_through_an_upgrade(guest, build_wheel):
    client = guest.client("p")
    client.call("echo")
    guest.install_wheel(build_wheel("+next"))
    assert "still runs" in guest.mcpd("doctor")

    guest.mcpd("install")
    assert client.value("echo") == {}
    assert guest.status()["daemon"]["version"].endswith("+next")


def test_the_watchdog_spares_a_healthy_daemon_and_replaces_a_frozen_one(guest):
    with overridden(guest, "WatchdogSec=10s"):
        guest.systemctl("restart", "mcpd.service")
        client, pid = guest.client("p"), guest.service("MainPID")
        guest.run("sleep", 12)
        assert guest.service("MainPID") == pid

        guest.run("kill", "-STOP", pid)
        eventually(lambda: guest.service("MainPID") not in ("0", pid))
        assert client.value("echo") == {}
    assert "Fatal Python error: Aborted" in guest.run("journalctl", "--user", f"_PID={pid}")


def test_a_broken_service_does_not_leave_clients_without_a_daemon(guest):
    with overridden(guest, "ExecStart=\nExecStart=/bin/false"):
        guest.mcpd("shutdown")
        assert guest.client("p").value("echo") == {}
        assert guest.service("MainPID") == "0"
        assert "journalctl --user" in guest.mcpd("doctor")


def test_commands_resolve_by_the_path_of_the_users_shell(guest):
    version = HOME / ".nvm/versions/node/v22.0.0/bin"
    for name, folder in ("nvm", version), ("local", HOME / ".local/bin"):
        guest.run("mkdir", "-p", folder)
        guest.run("ln", "-s", "/usr/bin/python3", folder / f"python-{name}")
        guest.puppet(name, python=f"python-{name}", files={"read": ["~/servers"]})
    guest.run("env", f"PATH={version}:/usr/bin", MCPD, "install")

    client = guest.client()
    assert client.value("nvm__echo") == client.value("local__echo") == {}
    guest.run("rm", *(f".config/mcpd/units/{name}.toml" for name in ("nvm", "local")))


def test_the_log_is_in_the_journal_with_fields_and_in_mcpd_logs(guest):
    guest.puppet("frail")
    guest.client("frail").call("crash")
    matches = "MCPD_UNIT=frail", "MCPD_EVENT=failed"
    entry = json.loads(eventually(lambda: guest.run("journalctl", "--user", "-ojson", *matches)))
    assert entry["PRIORITY"] == "4" and entry["_SYSTEMD_USER_UNIT"] == "mcpd.service"
    assert "status 3" in entry["MCPD_REASON"]
    assert f"daemon warning: {entry['MESSAGE']}" in guest.mcpd("logs")
    guest.run("rm", ".config/mcpd/units/frail.toml")


def test_doctor_finds_nothing_amiss(guest):
    checks = json.loads(guest.mcpd("doctor", "--json"))["checks"]
    assert {check["status"] for check in checks} == {"ok"}, checks
