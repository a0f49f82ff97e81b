"""No service is installed here: the daemon starts from a login shell, or from a client."""

import contextlib

from tests.jobs.guest.machine import MCPD, eventually


def test_a_login_shell_cannot_make_cgroups_of_its_own(guest):
    group = guest.cgroup_of("self")
    assert group.name.startswith("session-")
    assert "Permission denied" in guest.run("mkdir", group / "child", status=1)


def test_a_daemon_that_a_client_starts_gets_a_delegated_scope(guest):
    assert guest.client("p").value("echo", a=1) == {"a": 1}
    daemon = guest.status()["daemon"]
    scope = f"mcpd-{daemon['pid']}.scope"
    assert scope in guest.cgroup_of(daemon["pid"]).parts
    assert guest.systemctl("show", "--value", "--property=Delegate", scope) == "yes"
    assert daemon["limits"] == "kernel"

    guest.mcpd("shutdown")
    eventually(lambda: not guest.leftovers())


def test_so_does_one_in_the_foreground_and_killing_it_leaves_nothing(guest):
    with guest.spawn(MCPD, "serve"), contextlib.ExitStack() as cleanup:
        cleanup.callback(guest.mcpd, "shutdown")
        eventually(lambda: guest.exists(".local/state/mcpd/run/mcpd.sock"))
        guest.mcpd("start", "p")
        daemon = guest.status()["daemon"]
        assert f"mcpd-{daemon['pid']}.scope" in guest.cgroup_of(daemon["pid"]).parts
        assert daemon["limits"] == "kernel" and guest.leftovers()

        guest.run("kill", "-KILL", daemon["pid"])
        eventually(lambda: not guest.leftovers())


def test_install_takes_over_from_a_running_daemon_and_uninstall_keeps_the_data(guest):
    client = guest.client("p")
    client.value("evaluate", code="open('note', 'w').write('kept')")

    guest.mcpd("install")
    assert guest.status()["daemon"]["pid"] == int(guest.service("MainPID"))
    assert client.value("echo") == {}

    guest.mcpd("uninstall")
    assert guest.leftovers() == []
    assert guest.run("find", ".config/systemd", "-name", "mcpd*") == ""
    assert not guest.exists(".local/state/mcpd/run/mcpd.sock")
    assert guest.systemctl("list-units", "--all", "--no-legend", "mcpd*") == ""
    assert "not installed" in guest.mcpd("uninstall")

    assert client.value("evaluate", code="open('note').read()") == {"value": "kept"}
    guest.mcpd("shutdown")


def test_a_home_and_a_config_folder_of_any_name_can_be_installed(guest):
    home = """/home/tester/a "b" %h $HOME \\n 'é'"""
    mcpd = "env", "XDG_CONFIG_HOME=/home/tester/elsewhere", f"MCPD_HOME={home}", MCPD
    guest.run(*mcpd, "install")
    assert guest.service("ActiveState") == "active"
    assert f"pid {guest.service('MainPID')}," in guest.run(*mcpd, "status")
    assert guest.run("test", "-S", f"{home}/mcpd.sock") == ""

    guest.run(*mcpd, "uninstall")
    assert guest.run("find", ".config/systemd", "elsewhere", "-name", "mcpd*") == ""
