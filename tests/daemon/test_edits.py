"""Edits apply by themselves, and restart only what they must."""

import json
import signal
import socket

from tests.support import MODERN, eventually, failure_of, value_of


def test_a_saved_unit_appears_and_a_deleted_one_goes(home):
    client = home.client()
    assert client.names() == []
    unit = home.puppet()
    client.expect("tools/list_changed")
    assert client.value("p__echo") == {}
    unit.unlink()
    client.expect("tools/list_changed")
    assert client.names() == []
    eventually(lambda: not home.daemon().children())


def test_rules_change_under_a_running_server_even_through_a_link(home):
    home.puppet("other")
    real = home.puppet().rename(home.folder("user/dotfiles") / "p.toml")
    (home.mcpd / "units/p.toml").symlink_to(real)
    client = home.client()
    assert "p__echo" in client.names()
    processes = client.value("p__pid"), client.value("other__pid")
    real.write_text(real.read_text() + '[tools]\ndeny = ["echo"]\n')
    client.expect("tools/list_changed")
    assert "not allowed" in failure_of(client.call("p__echo"))
    assert (client.value("p__pid"), client.value("other__pid")) == processes


def test_a_restart_waits_for_open_calls(home):
    gate = home.folder("gate")
    home.puppet(files={"read": [gate, home.folder("wide/narrow")]}, share="all")
    client = home.client()
    client.call("p__echo")
    slow = client.begin(
        "p__evaluate", code=f"import time\nwhile not os.listdir('{gate}'): time.sleep(0.02)\n1"
    )
    client.unprompted()
    home.puppet(files={"read": [gate, home.root / "wide"]}, share="all", env={"VERSION": 2})
    home.daemon().send_signal(signal.SIGHUP)
    home.status()  # a connection is served only after any edit is taken in
    fresh = client.begin("p__evaluate", code="os.environ['VERSION']")
    assert len(home.pids("p")) == 1
    (gate / "open").touch()
    assert (value_of(client.result(slow)), value_of(client.result(fresh))) == (
        {"value": 1},
        {"value": "2"},
    )


def test_a_narrowed_grant_applies_at_once(home):
    note = home.file("user/notes/todo")
    home.puppet(files={"read": ["~/notes"]})
    client = home.client()
    held = client.begin("p__hold")
    client.call("p__echo")
    home.puppet()
    assert "may have taken effect" in failure_of(client.result(held))
    assert client.value("p__evaluate", code=f"open('{note}')") == {"errno": "ENOENT"}


def test_a_broken_edit_leaves_the_last_good_version_and_says_so(home):
    unit = home.puppet()
    home.settings(profiles={"mine": {"units": ["p"]}})
    client = home.client("--profile", "mine")
    process, good = client.value("p__pid"), unit.read_text()
    unit.write_text(good + "oops")
    home.file("mcpd/mcpd.toml", "[profiles")

    said = home.run("reload", status=1)
    assert "p.toml:2" in said and "mcpd.toml:1" in said
    assert "last good version" in home.run("status")
    assert client.value("p__pid") == process
    unit.write_text(good)
    assert home.status("p")["broken_edit"] is None and client.value("p__pid") == process


def test_a_refused_path_gets_a_hint_that_only_the_user_sees(home):
    note = home.file("user/my notes/todo", "buy milk")
    home.puppet()
    client = home.client()
    for path in note, "/no/such/file":
        assert client.value("p__evaluate", code=f"open('{path}')") == {"errno": "ENOENT"}

    [hint] = eventually(lambda: home.status("p")["refused"])
    assert hint["command"] == f"mcpd allow p --read '{note.parent}'"
    assert hint["command"] in home.log("p")
    assert home.run("allow", "p", "--read", note) == "p now reads ~/my notes/todo.\n"
    assert client.value("p__evaluate", code=f"open('{note}').read()") == {"value": "buy milk"}


def test_allow_keeps_a_files_text_and_refuses_a_bad_grant(home):
    unit = home.file("mcpd/units/p.toml")
    text = 'command = ["cat"]  # mine\n\n[network]\n# hosts\nallow = [\n  "a.example",  # one\n]\n'
    unit.write_text(text, encoding="utf-8-sig", newline="\r\n")
    before = unit.read_bytes()
    assert "not a URL" in home.run("allow", "p", "--host", "https://b.example", status=1)
    assert "whole machine" in home.run("allow", "p", "--read", "/", status=1)
    assert unit.read_bytes() == before
    assert "Risky" in home.run("allow", "p", "--host", "public")
    assert unit.read_bytes() == before.replace(b"one\r\n", b'one\r\n  "public",\r\n')


def test_explain_marks_the_risky_grants(home):
    for name in ".ssh", "notes":
        home.folder(f"user/{name}")
    home.puppet(
        files={"read": ["~/.ssh", "~/notes"], "write": ["${workspace}", "${workspace}/.git"]},
        network={"allow": ["api.example.org", "localhost:5432"]},
        secrets={"BOUND": {"hosts": ["api.example.org"]}, "PLAIN": {}},
    )
    facts = json.loads(home.run("explain", "p", "--json"))
    risky = [fact["text"] for fact in facts if fact["risk"] and fact["topic"] != "Views"]
    assert risky == ["~/.ssh", "localhost:5432", "the value of PLAIN"]
    assert "a placeholder for BOUND" in home.run("explain", "p")


def test_a_display_is_a_grant_of_its_own(home, monkeypatch):
    monkeypatch.chdir(home.folder("run"))
    home.environment["WAYLAND_DISPLAY"] = str(home.root / "run/wayland-0")
    home.puppet(files={"display": True})
    home.puppet("other")
    code = (
        "import socket\nsocket.socket(socket.AF_UNIX).connect(os.getenv('WAYLAND_DISPLAY', '/x'))"
    )
    with socket.socket(socket.AF_UNIX) as compositor:
        compositor.bind("wayland-0")
        compositor.listen()
        assert "RISKY: on X11" in home.run("explain", "p")
        client = home.client()
        assert client.value("p__evaluate", code=code) == {"value": None}
        assert client.value("other__evaluate", code=code) == {"errno": "ENOENT"}


def test_a_call_that_waits_for_a_first_start_outlasts_an_edit(home):
    go = home.folder("signals") / "go"
    wait = f"import time\nwhile not os.path.exists('{go}'): time.sleep(0.02)"
    home.puppet(options={"at_start": wait}, files={"read": [go.parent]})
    client = home.connect(revision=MODERN)
    call = client.begin("p__echo", a=1)
    eventually(lambda: home.pids("p"))
    home.puppet()
    home.run("reload")
    assert value_of(client.result(call)) == {"a": 1}
