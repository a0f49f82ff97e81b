"""These tests cover how secrets are stored, and how a server is given them."""

import base64
import contextlib
import json
import stat
import subprocess
import sys

import pytest

from mcpd.secrets.keyring import NO_ITEM
from tests.support import eventually, failure_of, text_of

VALUE = "s3cret/Va1ue+0123456789"
BUS = """<busconfig><type>session</type><listen>unix:abstract={folder}</listen>
<policy context="default"><allow own="*"/><allow send_destination="*"/><allow receive_sender="*"/>
</policy></busconfig>"""


def seen(client, code="os.environ['TOKEN']", unit="p"):
    """The value is reversed on the way, so it is not redacted."""
    [outcome] = client.value(f"{unit}__evaluate", code=f"({code})[::-1]").values()
    return outcome[::-1]


@pytest.fixture
def stored(home):
    home.puppet(secrets={"TOKEN": {}}, env={"HEADER": "Bearer ${secret:TOKEN}"})
    home.run("secret", "set", "p", "TOKEN", stdin=f"{VALUE}\r\n")


def test_a_secret_reaches_one_unit_and_no_command_line(home, stored):
    home.puppet("other")
    client = home.client()
    assert (seen(client), seen(client, "os.environ['HEADER']")) == (VALUE, f"Bearer {VALUE}")
    assert VALUE not in seen(client, "str(os.environ)", "other")
    processes = [home.daemon(), *home.daemon().children(recursive=True)]
    assert len(processes) > 3 and not any(VALUE in str(each.cmdline()) for each in processes)
    assert stat.S_IMODE((home.mcpd / "state/secrets.json").stat().st_mode) == 0o600


def test_a_value_is_redacted_from_results_logs_and_status(home, stored):
    client = home.client()
    encoded = "__import__('base64').b64encode(b'u:' + os.environb[b'TOKEN']).decode()"
    assert client.value("p__evaluate", code="os.environ['TOKEN']") == {"value": "[redacted]"}
    assert VALUE.encode() not in base64.b64decode(
        client.value("p__evaluate", code=encoded)["value"]
    )
    leak = "[os.write(stream, b'key %b\\n' % os.environb[b'TOKEN']) for stream in (1, 2)]"
    client.call("p__evaluate", code=f"{leak}\nos._exit(1)")
    for shown in home.run("logs"), home.run("status", "--json"):
        assert VALUE not in shown
    assert home.log("p").count("key [redacted]") == 2


def test_a_missing_secret_stops_its_unit_but_is_no_fault_of_the_server(home):
    home.puppet(secrets={"TOKEN": {}}, restart={"burst": 0})
    assert "mcpd secret set p TOKEN" in home.run("check")
    client = home.client()
    for _ in range(3):
        assert "mcpd secret set p TOKEN" in failure_of(client.call("p__echo"))
    assert home.status("p")["state"] == "invalid"

    for value in VALUE, "an0ther-value":
        home.run("secret", "set", "p", "TOKEN", stdin=value)
        assert seen(client) == value
    home.run("secret", "rm", "p", "TOKEN")
    eventually(lambda: not home.pids("p"))
    assert "mcpd secret set" in failure_of(client.call("p__echo"))


def test_a_value_that_would_not_be_used_is_not_stored(home, stored):
    assert "no [secrets.TYPO] table" in home.run("secret", "set", "p", "TYPO", stdin="x", status=1)
    assert "it is empty" in home.run("secret", "set", "p", "TOKEN", stdin="\n", status=1)
    listed = json.loads(home.run("secret", "list", "--json"))
    assert listed == [{"unit": "p", "name": "TOKEN", "source": "store"}]


def test_a_damaged_store_is_named_and_left_alone(home, stored):
    file, running = home.mcpd / "state/secrets.json", home.client()
    process = running.value("p__pid")
    file.write_bytes(damaged := file.read_bytes()[:-3])
    assert "secrets.json" in home.run("secret", "set", "p", "TOKEN", stdin="x", status=1)
    assert "secrets.json" in failure_of(home.client().call("p__echo"))
    assert file.read_bytes() == damaged
    assert "is damaged" in home.run("status") and running.value("p__pid") == process


def test_a_store_from_a_newer_release_is_not_called_damaged(home, stored):
    file = home.mcpd / "state/secrets.json"
    newer = json.dumps({"format": 2, "vaults": []})
    file.write_text(newer)
    refusal = home.run("secret", "set", "p", "TOKEN", stdin="x", status=1)
    for text in refusal, home.run("status"), failure_of(home.client().call("p__echo")):
        assert "from a newer mcpd" in text
        assert "damaged" not in text and "delete" not in text
    assert file.read_text() == newer


def test_a_file_source_is_followed_and_no_server_sees_its_folder(home):
    source = home.file("user/project/token", f"{VALUE}\n")
    home.puppet("other", files={"read": ["~/project"]})
    client = home.client()
    client.call("other__echo")
    home.puppet(secrets={"TOKEN": {"file": "~/project/token"}})
    home.run("reload")
    assert seen(client) == VALUE
    assert "holds a secret" in failure_of(client.call("other__evaluate", code=f"open('{source}')"))
    source.write_text("an0ther-value")
    eventually(lambda: seen(client) == "an0ther-value")


def test_a_command_may_leave_an_agent_running_but_not_print_for_ever(home):
    home.puppet(secrets={"TOKEN": {"command": ["sh", "-c", "sleep 3 & echo value"]}})
    home.puppet("endless", secrets={"TOKEN": {"command": ["yes"]}})
    client = home.client()
    assert seen(client) == "value"
    assert "over 64 KiB" in failure_of(client.call("endless__echo"))


def test_a_command_runs_only_when_needed_and_its_failure_is_explained(home):
    command = ["sh", "-c", "touch ~/asked; echo vault is sealed >&2; exit 4"]
    home.puppet(secrets={"TOKEN": {"command": command}})
    home.status()
    assert not (home.user / "asked").exists()
    assert "ended with status 4" in failure_of(home.client().call("p__echo"))
    assert "vault is sealed" in home.log("p")


def test_a_secret_with_a_lifetime_arrives_as_a_file_that_stays_fresh(home):
    source = home.file("user/source", "first-0123456789")
    home.puppet(
        secrets={"TOKEN": {"command": ["cat", source], "lifetime": "200ms", "as_file": True}}
    )
    client, read = home.client(), "open(os.environ['TOKEN']).read()"
    process = client.value("p__pid")
    assert seen(client, read) == "first-0123456789"
    source.write_text("second-0123456789")
    eventually(lambda: seen(client, read) == "second-0123456789")
    assert client.value("p__pid") == process
    assert "[redacted]" in text_of(client.call("p__evaluate", code=read))


@contextlib.contextmanager
def desktop_session(home):
    """Start a session bus with the real GNOME keyring on it, unlocked."""
    environment = {"HOME": home.user, "XDG_RUNTIME_DIR": home.folder("run"), "PATH": "/usr/bin"}
    config = home.file("bus.conf", BUS.format(folder=home.root))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "env": environment}
    with subprocess.Popen(
        ["dbus-daemon", f"--config-file={config}", "--print-address"], **pipes
    ) as bus:
        environment["DBUS_SESSION_BUS_ADDRESS"] = bus.stdout.readline().strip()
        unlock = ["gnome-keyring-daemon", "--foreground", "--unlock", "--components=secrets"]
        with subprocess.Popen(unlock, **pipes) as keyring:
            try:
                keyring.stdin.write("password")
                keyring.stdin.close()
                probe = [sys.executable, "-m", "mcpd.secrets.keyring", "get", "absent"]
                eventually(
                    lambda: (
                        subprocess.run(probe, env=environment, check=False).returncode == NO_ITEM
                    )
                )
                yield environment["DBUS_SESSION_BUS_ADDRESS"]
            finally:
                keyring.kill()
                bus.kill()


def test_the_desktop_keyring_is_used_where_the_session_has_one(home):
    del home.environment["MCPD_HOME"]
    home.puppet(secrets={"TOKEN": {}}).rename(home.folder("user/.config/mcpd/units") / "p.toml")
    with desktop_session(home) as bus:
        home.environment["DBUS_SESSION_BUS_ADDRESS"] = bus
        assert "the keyring" in home.run("secret", "set", "p", "TOKEN", stdin=VALUE)
        assert not any(
            VALUE.encode() in f.read_bytes() for f in home.user.rglob("*") if f.is_file()
        )
        assert seen(home.client(env={"HOME": str(home.user)})) == VALUE
    home.run("shutdown")
    assert home.status("p")["state"] == "idle"  # Nothing is fetched until it is needed.
    assert "keyring" in failure_of(home.client().call("p__echo"))
    assert "secrets.json" in home.run("secret", "set", "p", "TOKEN", stdin=VALUE)


@pytest.mark.parametrize("script", ["set -x; T=$(cat ~/t)", "echo token: $(cat ~/t) is stale >&2"])
@pytest.mark.parametrize("value", ["ghp_Dummy7Qx2Lm9Zr4Tb8", "swordfish"])
def test_a_failed_commands_output_keeps_the_value_out_of_the_log(home, script, value):
    home.file("user/t", value)
    home.puppet(secrets={"TOKEN": {"command": ["sh", "-c", f"{script}; false"]}})
    assert "ended with status 1" in failure_of(home.client().call("p__echo"))
    assert value not in home.log("p")
