"""status and top, in a pipe and on a terminal."""

import fcntl
import json
import os
import re
import select
import struct
import termios
import tomllib

import pytest

from mcpd.cli.output import attention, figures, status_screens, terminal, top_screen
from mcpd.protocol.control import DaemonStatus, InstanceStatus, Latency, StatusReply, UnitStatus
from tests.support import PYTHON, eventually

COLOUR = re.compile(r"\x1b\[\d+m")
HOSTILE = (
    "\x1b]0;title\x07\x1b[2J\x9b1m\u202e\u200f\r! forged\n! forged\u2028  $ forged\n  $ forged"
)
REFUSAL = f"send(id=request['id'], error={{'code': 1, 'message': {HOSTILE!r}}})"
REFUSE_ALL = f"globals()['serve'] = lambda request, *_: {REFUSAL}"


class Terminal:
    def __init__(self, home, *words, **variables):
        self.master, self.slave = os.openpty()
        fcntl.ioctl(self.slave, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
        self.modes = termios.tcgetattr(self.slave)
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), self.slave)
        self.process = home.spawn(*words, env=home.environment | variables, **streams)
        self._output = b""

    def text(self):
        while select.select([self.master], [], [], 0)[0]:
            self._output += os.read(self.master, 1 << 16)
        return self._output.decode(errors="replace").replace("\r\n", "\n")

    def finish(self):
        eventually(lambda: self.text() and self.process.poll() is not None)
        assert self.process.returncode == 0
        assert termios.tcgetattr(self.slave) == self.modes
        text = self.text()
        os.close(self.master)
        os.close(self.slave)
        return text


def row(text, name):
    return next(line.split() for line in text.splitlines() if line.startswith(f"{name} "))


def test_add_fits_the_terminal_and_offers_the_unit_to_each_profile(home):
    home.settings(profiles={"cursor": {"units": []}, "zed": {"units": []}})
    terminal = Terminal(home, "add", "p", "--", PYTHON, home.script, "{}")
    for profile, answer in ("cursor", b"y\n"), ("zed", b"\n"):
        eventually(lambda profile=profile: f"profile {profile}?" in terminal.text())
        os.write(terminal.master, answer)
    shown = terminal.finish()

    assert "do not see it: zed." in shown and max(map(len, shown.splitlines())) <= 80
    profiles = tomllib.loads((home.mcpd / "mcpd.toml").read_text())["profiles"]
    assert profiles == {"cursor": {"units": ["p"]}, "zed": {"units": []}}


def test_status_shows_the_figures_and_the_next_step(home):
    home.puppet(limits={"memory": "300M"})
    home.puppet("sequential-thinking")
    client = home.client()
    for tool in "echo", "crash", "echo":
        client.call(f"p__{tool}")
    eventually(lambda: any(each["memory"] for each in home.status("p")["instances"]))
    home.run("status", "--check")
    home.run("quarantine", "sequential-thinking")

    piped = home.run("status", "--check", status=3)
    _, state, _, memory, *counts = row(piped, "p")
    assert (state, counts) == ("running", ["3", "1", "1"]) and re.match(r"[\d.]+M/300M", memory)
    assert "quarantined: the user said so\n  $ mcpd release sequential-thinking" in piped
    assert "\x1b" not in piped
    assert "Calls: 3 (2 ok, 1 failed)" in home.run("status", "p", "--check")
    assert row(home.run("top"), "p")[3:5] == ["3", "1"]

    coloured = Terminal(home, "status").finish()
    assert "\x1b[31mquarantined" in coloured
    assert max(map(len, COLOUR.sub("", coloured).splitlines())) <= 80
    assert "\x1b" not in Terminal(home, "status", NO_COLOR="1").finish()


def test_text_from_a_server_is_only_text(home):
    hostile = {"tools": [{"name": HOSTILE, "description": HOSTILE}]}
    home.puppet(options=hostile, restart={"burst": 0}, tools={"pin": False})  # or it would be held
    home.unit(HOSTILE, command=["cat"])
    home.puppet("rude", options={"at_start": REFUSE_ALL})
    client = home.client()
    tools = home.run("tools", "p")
    client.call("p__evaluate", code=f"print({HOSTILE!r}, file=sys.stderr, flush=True)\nos._exit(1)")
    started = home.run("start", "rude", status=1)
    home.puppet("curt")
    refusal = json.dumps({"code": f"{REFUSAL}\nNone"})
    called = home.run("call", "curt__evaluate", refusal, status=1)

    screens = [["status"], ["status", "p"], ["status", "rude"], ["logs"]]
    shown = [COLOUR.sub("", Terminal(home, *words).finish()) for words in screens]
    for text in tools, started, called, home.run("top"), home.log("p"), *shown:
        assert "\\u001b]0;title" in text
        assert text.replace("\n", "").isprintable(), text
        assert not re.search(r"^\s*[!$] forged$", text, re.M), text


def test_top_follows_calls_and_leaves_the_terminal_as_it_was(home):
    home.puppet()
    client = home.client()
    top = Terminal(home, "top", "-d", "0.1", NO_COLOR="1")
    try:
        eventually(lambda: "P99" in top.text())
        client.call("p__echo")
        eventually(lambda: re.search(r"p +running +\S+ +1 +0 +\S+/\w+ +<\S+s +<\S+s", top.text()))
        client.close()
        home.run("shutdown")
        eventually(lambda: "not running" in top.text())
    finally:
        os.write(top.master, b"q")
    assert top.finish().endswith("\x1b[?1049l")
    assert not (home.mcpd / "mcpd.sock").exists()


def unit(name="p", counts=(0, 0, 0), state="idle", **facts):
    latency = Latency([0.001, 0.1], counts, seconds=0)
    return UnitStatus(
        name=name, file="", state=state, since=0, calls=sum(counts), latency=latency, **facts
    )


def report(*units, now=0):
    daemon = DaemonStatus(
        pid=1,
        version="1",
        socket="",
        limits="kernel",
        cpu_limited=True,
        clients=0,
        since=0,
        time=now,
    )
    return StatusReply(daemon, units)


@pytest.fixture
def on_terminal(monkeypatch):
    monkeypatch.setattr(terminal, "is_terminal", lambda: True)
    for name, value in {"COLUMNS": "80", "LINES": "24", "NO_COLOR": "1"}.items():
        monkeypatch.setenv(name, value)


def test_what_waits_for_review_needs_attention(on_terminal):
    held, flagged = unit("a", held=2), unit("b", flagged=1)
    assert status_screens.all_units(report(held, flagged), [], None)[-4:] == [
        "! a: 2 definitions held for approval",
        "  $ mcpd review a",
        "! b: 1 suspicious definition not yet reviewed",
        "  $ mcpd review b",
    ]
    assert "! Something needs attention; see `mcpd status`" in top_screen.frame(report(held), None)
    assert attention.has_trouble(report(held)) and not attention.has_trouble(report(flagged))


def test_many_units_still_fit_one_screen(on_terminal):
    idle = [unit(f"idle-{number}") for number in range(40)]
    lines = status_screens.all_units(
        report(*idle, unit("busy", (1, 0, 0)), unit("new", held=1)), [], None
    )
    assert len(lines) < 24 and max(map(len, lines)) <= 80
    assert [line.split()[0] for line in lines[3:7]] == ["UNIT", "busy", "new", "40"]


def test_a_unit_without_a_process_has_no_memory(on_terminal):
    instance = InstanceStatus(revision="2025-11-25", shared=True, clients=1, calls=0)
    remote = unit(state="running", instances=[instance])
    assert status_screens.all_units(report(remote), [], None)[-1].split()[3] == "-"
    assert "Instance: remote, 2025-11-25, shared" in list(status_screens.one_unit(remote))[-1]


@pytest.mark.parametrize("padding", [" ", "\t", "x", "界", "a界"])
def test_padding_cannot_push_text_to_the_left_edge(on_terminal, padding):
    for count in range(100):
        text = f"said {padding * count}! forged"
        for first, *rest in terminal.folded(text), terminal.hanging("| ", text):
            assert all(line.startswith("  ") for line in rest)
            assert all(len(line) + line.count("界") <= 80 for line in (first, *rest))
        cut = terminal.table(["TOOL", "DESCRIPTION"], [["t", text]])[-1]
        assert len(cut) + cut.count("界") <= 80


def test_top_measures_only_what_is_recent():
    busy = unit(counts=[1000, 19, 1])
    earlier, later = report(unit(counts=[1000, 0, 0]), now=90), report(busy, now=100)
    assert top_screen.frame(later, earlier)[-1].split()[-3:] == ["2/s", "<100ms", ">100ms"]
    assert top_screen.frame(later, None)[-1].split()[-3:] == ["10/s", "<1ms", "<100ms"]
    assert top_screen.frame(report(busy, now=110), later)[-1].split()[-3:] == ["-", "-", "-"]


@pytest.mark.parametrize(
    ("shown", "expected"),
    [
        (figures.size(1536 << 20), "1.5G"),
        (figures.count(99_999), "99999"),
        (figures.count(1_234_567), "1.2M"),
        (figures.age(-3), "0s"),
        (figures.age(7199), "1h"),
        (figures.duration(0.00025), "0.25ms"),
        (figures.rate(3, 60), "3/min"),
        (figures.rate(1, 7200), "0.5/h"),
    ],
)
def test_figures_are_short(shown, expected):
    assert shown == expected
