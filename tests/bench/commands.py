"""Each command from start to exit, in ms, with the daemon up and with 1 or 50 units of 25 tools."""

import re
import subprocess
import sys

from mcpd import __version__
from tests.bench import links, tables
from tests.bench.probes import timed
from tests.bench.rounds import afresh

ROUNDS = 3
TOOLS = 25
# Each with something that it must print. The other commands are timed up to their help.
COMMANDS = {
    "--version": __version__,
    "status": "s0",
    "status s0": "s0",
    "tools": "s0__echo",
    'call s0__echo {"text":"hello"}': "hello",
    "check": "",
    "explain s0": "s0",
    "logs": "s0",
    "reload": "",
    "add": "filesystem",
    "secret list": "",
    "token list": "",
    "shell s0 -- echo hello": "hello",
}


def times(home, commands):
    def time(command, expected):
        return timed(lambda: home.run(*command.split()), lambda output: expected in output)

    return {command: time(command, expected) for command, expected in commands.items()}


def contender(units):
    with (
        links.scratch(*[links.echo_server(TOOLS)] * units) as home,
        links.connect(home, tools=units * TOOLS),
    ):
        commands = dict(COMMANDS)
        if units == 1:
            listed = re.findall(r"^  (\w+)", home.run("--help").partition("Commands:")[2], re.M)
            rest = set(listed) - {command.split()[0] for command in COMMANDS}
            commands |= {f"{name} --help": "Usage" for name in sorted(rest)}
        while True:
            yield times(home, commands)


def interpreter():
    nothing = [sys.executable, "-c", "pass"]
    return {"(Python alone)": timed(lambda: subprocess.call(nothing), lambda status: status == 0)}


def run(bench):
    figures = bench.medians(
        {"floor": afresh(interpreter), "1 unit": contender(1), "50 units": contender(50)}
    )
    tables.beside(figures, "1 unit")
