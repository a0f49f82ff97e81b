"""`mcpd connect`, and the one daemon behind it."""

import contextlib
import json
import socket
import stat

import psutil
import pytest

from mcpd.protocol.framing import MAX_CLIENT_MESSAGE, TOO_LARGE
from tests.support import (
    ERAS,
    LEGACY,
    MODERN,
    WAIT_TIMEOUT,
    envelope,
    eventually,
    failure_of,
    value_of,
)
from tests.support.home import Home, is_alive


def daemons_of(home):
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            is_ours = process.environ().get("MCPD_HOME") == str(home.mcpd)
            if is_ours and "serve" in process.cmdline() and is_alive(process):
                found.append(process)
    return found


def test_ten_clients_at_once_start_one_daemon_despite_a_stale_socket(home, monkeypatch):
    monkeypatch.chdir(home.mcpd)
    with socket.socket(socket.AF_UNIX) as stale:
        stale.bind("mcpd.sock")
    home.puppet(share="all")
    clients = [home.connect() for _ in range(10)]
    assert len({client.initialize().value("p__pid") for client in clients}) == 1
    assert daemons_of(home) == [home.daemon()]
    assert stat.S_IMODE((home.mcpd / "mcpd.sock").stat().st_mode) == 0o600


def test_it_works_with_an_empty_environment(home):
    home.puppet()
    assert home.client("--home", home.mcpd, env={}).value("p__echo") == {}


def test_the_daemon_takes_nothing_from_the_client_that_starts_it(home):
    project = home.folder("user/project")
    client = home.client(
        cwd=project, env=home.environment | {"TOKEN": "hunter2", "PYTHONPATH": "/x"}
    )
    daemon = home.daemon()
    assert not daemon.environ().keys() & {"TOKEN", "PYTHONPATH"}
    assert daemon.cwd() == "/" and daemon.ppid() != client.process.pid


def test_a_client_that_strips_xdg_variables_finds_the_users_units(home):
    del home.environment["MCPD_HOME"]
    home.environment["XDG_CONFIG_HOME"] = str(home.user / "config")
    home.puppet().rename(home.folder("user/config/mcpd/units") / "p.toml")
    home.run("check")
    assert home.client(env={"HOME": str(home.user)}).value("p__echo") == {}


def test_the_first_commands_path_is_noted_and_a_script_does_not_take_it_away(home):
    folder = home.folder("user/tools")
    (folder / "server").symlink_to("/usr/bin/cat")
    home.mcpd.rmdir()
    home.run("check", env=home.environment | {"PATH": f"{folder}:/usr/bin"})
    home.unit("p", command=["server"])
    assert home.status("p")["state"] == "idle"


def test_a_home_may_be_too_deep_for_a_socket_address(tmp_path):
    home = Home(tmp_path / ("deep folder " * 12))
    home.puppet()
    with contextlib.closing(home):
        assert home.client().value("p__echo") == {}


def test_a_pipeline_gets_its_answers_after_its_input_ends(home):
    home.puppet()
    params = {"name": "p__echo", "arguments": {"a": 1}, "_meta": envelope()}
    request = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params})
    assert value_of(json.loads(home.run("connect", stdin=request))["result"]) == {"a": 1}


@pytest.mark.parametrize("era", ERAS)
def test_a_client_carries_on_through_the_death_of_the_daemon(home, era):
    home.puppet()
    client = home.client(revision=era)
    if era == MODERN:
        client.send("subscriptions/listen", notifications={"resourceSubscriptions": ["x://one"]})
        client.expect("subscriptions/acknowledged")
    else:
        client.request("resources/subscribe", uri="x://one")
    held = client.send("tools/call", 'é"', name="p__hold", arguments={})
    for _ in range(100):  # none of these may be answered twice
        client.call("p__echo")
    home.kill(home.daemon())

    assert "may have taken effect" in failure_of(client.result(held))
    assert len(client.value("p__received", method="tools/call")) == 1
    eventually(lambda: client.value("p__touch", uri="x://one"))
    client.expect("resources/updated")
    assert all(each["method"].endswith("list_changed") for each in client.unprompted())


def test_a_refused_request_is_not_part_of_what_is_restored(home):
    home.puppet()
    client = home.connect()
    client.error("initialize")
    client.initialize().post(id="bad", method="logging/setLevel", params=["debug"])
    client.response("bad")
    home.run("shutdown")
    assert client.value("p__echo") == {}
    client.expect("tools/list_changed")


def test_a_client_that_only_listens_joins_the_next_daemon(home):
    client = home.client(revision=MODERN)
    client.send("subscriptions/listen", notifications={"toolsListChanged": True})
    client.expect("subscriptions/acknowledged")
    home.run("shutdown")
    home.status()
    client.expect("tools/list_changed")


def test_shutdown_stays_down_until_a_client_speaks(home):
    home.puppet()
    client = home.client(revision=LEGACY)
    home.run("shutdown")
    assert daemons_of(home) == []
    assert client.value("p__echo") == {}


def test_large_answers_arrive_whole_and_are_not_failed_afterwards(home):
    home.puppet()
    client = home.client("p")
    sizes = 17 << 20, 10, 70_000, 65_000
    calls = [client.begin("evaluate", code=f"'x' * {size}") for size in sizes]
    assert [value_of(client.result(call))["value"] for call in calls] == ["x" * n for n in sizes]
    home.kill(home.daemon())
    assert [message for message in client.unprompted() if "id" in message] == []


def test_a_large_request_arrives_whole_and_is_failed_when_the_daemon_dies(home):
    home.puppet()
    client = home.client("p")
    for size in 70_000, 3 << 20:
        assert client.value("echo", text="é" * size) == {"text": "é" * size}
    held = client.send("tools/call", name="hold", arguments={"text": "x" * (17 << 20)})
    client.call("echo")
    home.kill(home.daemon())
    assert "may have taken effect" in failure_of(client.result(held))


@pytest.mark.parametrize("excess", [1, 9 << 20])
def test_a_line_over_the_limit_is_refused_by_the_id_at_its_end(home, excess):
    line = '{"jsonrpc":"2.0","method":"ping","params":{"a":"%s"},"id":7}'
    large = line % ("x" * (MAX_CLIENT_MESSAGE + excess - len(line % "")))
    replies = home.run("connect", stdin=f"{large}\n{line.replace('7', '8') % ''}\n")
    refusal, answer = map(json.loads, replies.splitlines())
    assert (refusal["id"], refusal["error"]["message"], answer["id"]) == (7, TOO_LARGE, 8)


def test_the_order_of_the_daemons_keys_does_not_matter(home):
    """A mock daemon answers once, with the id after the result, and then ends."""
    large = {"text": "x" * (2 << 20)}
    with socket.socket(socket.AF_UNIX) as listener, contextlib.chdir(home.mcpd):
        listener.bind("mcpd.sock")
        listener.listen()
        shim = home.spawn("connect")
        connection, _ = listener.accept()
    with connection, connection.makefile("rb") as lines:
        lines.readline()
        connection.sendall(b'{"zone":"%b","result":{},"jsonrpc":"2.0","id":0}\n' % (b"z" * 50))
        shim.stdin.write(b'{"jsonrpc":"2.0","id":1,"method":"ping"}\n')
        shim.stdin.flush()
        lines.readline()
        reply = {"jsonrpc": "2.0", "result": large, "id": 1}
        connection.sendall(json.dumps(reply, separators=(",", ":")).encode() + b"\n")
    output, _ = shim.communicate(timeout=WAIT_TIMEOUT)
    (home.mcpd / "mcpd.sock").unlink()
    assert [json.loads(line) for line in output.splitlines()] == [reply]
