import json
import shutil
import subprocess

import pyroute2
import pytest


def findings(output):
    report = json.loads(output)
    assert report["healthy"] == all(each["status"] != "failure" for each in report["checks"])
    return {(each["name"], each["status"]): each for each in report["checks"]}


def doctor(home, status):
    return findings(home.run("doctor", "--json", status=status))


def doctor_on_a_machine_with(home, *faults):
    """bubblewrap itself makes the faulty machine. The daemon stays outside it."""
    home.status()
    command = ["bwrap", "--dev-bind", "/", "/", *faults, home.program, "doctor", "--json"]
    done = subprocess.run(command, env=home.environment, stdout=subprocess.PIPE, check=False)
    assert done.returncode == 1
    return findings(done.stdout)


def test_a_secret_is_read_as_the_daemon_would_and_a_failing_server_is_named(home):
    home.environment["SESSION"] = "only in this shell"
    home.puppet(secrets={"TOKEN": {"command": ["printenv", "SESSION"]}})
    home.unit("bad", command=["false"], restart={"delay": "1h", "max_delay": "1h"})
    home.run("start", "bad", status=1)
    found = doctor(home, status=1)
    assert "TOKEN" in found["secrets", "failure"]["detail"]
    assert "bad keeps failing" in found["units", "failure"]["detail"]


def test_a_sound_setup_passes_and_the_limits_in_force_are_named(home):
    home.puppet(secrets={"TOKEN": {"command": ["echo", "hunter2-hunter2"]}})
    found = doctor(home, status=0)
    passed = {name for name, status in found if status == "ok"}
    assert passed >= {"sandbox", "network", "socket", "service", "units", "secrets"}

    shown = home.run("doctor")
    [limits] = [line for line in shown.split("\n") if line.split()[1:2] == ["limits"]]
    assert home.status()["daemon"]["limits"] in limits and "hunter2" not in shown


def test_a_missing_bubblewrap_is_named(home):
    found = doctor_on_a_machine_with(home, "--ro-bind", "/dev/null", "/usr/bin/bwrap")
    assert "install the package `bubblewrap`" in found["sandbox", "failure"]["fix"]
    assert ("socket", "ok") in found and ("network", "ok") not in found


def test_so_is_an_outdated_one(home):
    old = home.file("bwrap", "#!/bin/sh\necho 'bwrap: Unknown option --size' >&2; exit 1")
    old.chmod(0o755)
    found = doctor_on_a_machine_with(home, "--ro-bind", old, "/usr/bin/bwrap")
    assert "0.8 or later" in found["sandbox", "failure"]["fix"]


@pytest.mark.parametrize(
    ("apparmor", "fix"), [("0", "user.max_user_namespaces"), ("1", "bwrap-userns-restrict")]
)
def test_forbidden_namespaces_get_the_narrowest_fix(home, apparmor, fix):
    switch = home.file("sysctl/apparmor_restrict_unprivileged_userns", apparmor)
    for needed in "overflowuid", "overflowgid":
        shutil.copy(f"/proc/sys/kernel/{needed}", switch.parent)
    found = doctor_on_a_machine_with(
        home, "--unshare-user", "--disable-userns", "--ro-bind", switch.parent, "/proc/sys/kernel"
    )
    assert fix in found["sandbox", "failure"]["fix"]


def test_a_network_that_cannot_be_set_up_fails_alone(home):
    found = doctor_on_a_machine_with(home, "--tmpfs", pyroute2.__path__[0])
    assert ("sandbox", "ok") in found
    assert "its network cannot be set up" in found["network", "failure"]["detail"]


def test_bad_units_and_missing_secrets_come_with_their_fixes(home):
    home.file("mcpd/units/bad.toml", 'command = ["cat"]\nshear = "all"\n')
    home.puppet(secrets={"TOKEN": {}})
    found = doctor(home, status=1)
    assert "bad.toml:2" in found["units", "failure"]["detail"]
    assert found["secrets", "failure"]["fix"] == "run `mcpd secret set p TOKEN`"


def test_a_quarantine_is_a_failure(home):
    home.puppet()
    home.run("quarantine", "p")
    assert "mcpd release p" in doctor(home, status=1)["units", "failure"]["fix"]


def test_a_command_that_only_the_shell_can_find_gets_a_fix_that_works(home):
    home.status()
    (home.folder("user/tools") / "later").symlink_to("/usr/bin/cat")
    home.unit("p", command=["later"])
    home.environment["PATH"] += f":{home.user}/tools"
    assert "mcpd shutdown" in doctor(home, status=1)["units", "failure"]["fix"]
    home.run("shutdown")
    assert ("units", "ok") in doctor(home, status=0)


def test_a_socket_that_others_could_replace_is_a_warning(home):
    home.mcpd.chmod(0o777)
    assert doctor(home, status=0)["socket", "warning"]["fix"] == f"chmod 700 {home.mcpd}"


def test_an_http_port_that_is_taken_is_a_failure(home, listener):
    home.settings(http={"listen": (address := f"127.0.0.1:{listener.getsockname()[1]}")})
    assert address in doctor(home, status=1)["http", "failure"]["detail"]


def test_a_daemon_that_cannot_start_does_not_end_the_examination(home):
    (home.mcpd / "state/daemon.lock").mkdir(parents=True)
    found = doctor(home, status=1)
    assert "daemon.lock" in found["socket", "failure"]["detail"] and ("units", "ok") in found
