"""status and top, in a pipe and on a terminal."""

import fcntl
import os
import re
import select
import struct
import termios

import pytest

from mcpd.cli import figures, live
from tests.support import eventually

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


def row(screen, name):
    return next(line.split() for line in screen.splitlines() if line.startswith(f"{name} "))


def test_status_shows_the_figures_and_the_next_step(home):
    home.puppet(limits={"memory": "300M"})
    home.puppet("sequential-thinking")
    host = home.host()
    for tool in "echo", "crash", "echo":
        host.call(f"p__{tool}")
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
    home.puppet(
        options={"tools": [{"name": HOSTILE, "description": HOSTILE}]}, restart={"burst": 0}
    )
    home.unit(HOSTILE, command=["cat"])
    home.puppet("rude", options={"at_start": REFUSE_ALL})
    host = home.host()
    tools = home.run("tools", "p")
    host.call("p__evaluate", code=f"print({HOSTILE!r}, file=sys.stderr, flush=True)\nos._exit(1)")
    started = home.run("start", "rude", status=1)

    screens = [["status"], ["status", "p"], ["status", "rude"], ["logs"]]
    on_terminal = [COLOUR.sub("", Terminal(home, *words).finish()) for words in screens]
    for text in tools, started, home.run("top"), home.log("p"), *on_terminal:
        assert "\\u001b]0;title" in text
        assert text.replace("\n", "").isprintable(), text
        assert not re.search(r"^\s*[!$] forged$", text, re.M), text


def test_top_follows_calls_and_leaves_the_terminal_as_it_was(home):
    home.puppet()
    host = home.host()
    top = Terminal(home, "top", "-d", "0.1", NO_COLOR="1")
    try:
        eventually(lambda: "P99" in top.text())
        host.call("p__echo")
        eventually(lambda: re.search(r"p +running +\S+ +1 +0 +\S+/\w+ +<\S+s +<\S+s", top.text()))
        host.close()
        home.run("shutdown")
        eventually(lambda: "not running" in top.text())
    finally:
        os.write(top.master, b"q")
    assert top.finish().endswith("\x1b[?1049l")
    assert not (home.mcpd / "mcpd.sock").exists()


def report(now, counts):
    latency = {"bounds": [0.001, 0.1], "counts": counts}
    unit = {"name": "p", "state": "idle", "calls": sum(counts), "errors": 0, "latency": latency}
    unit |= dict.fromkeys(["reason", "broken_edit", "memory", "memory_limit"])
    unit |= {"instances": [], "held": 0, "flagged": 0}
    daemon = {"version": "1", "pid": 1, "hosts": 0, "since": 0, "time": now, "problems": []}
    return {"daemon": daemon, "units": [unit]}


def test_top_measures_only_what_is_recent():
    earlier, later = report(90, [1000, 0, 0]), report(100, [1000, 19, 1])
    assert live.frame(later, earlier)[-1].split()[-3:] == ["2/s", "<100ms", ">100ms"]
    assert live.frame(later, None)[-1].split()[-3:] == ["10/s", "<1ms", "<100ms"]
    assert live.frame(report(110, [1000, 19, 1]), later)[-1].split()[-3:] == ["-", "-", "-"]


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
