"""This times each command, in ms, with the daemon running and 1 or 50 units of 25 tools."""

from mcpd import __version__
from mcpd.cli.main import main
from tests.jobs.bench import links, tables
from tests.jobs.bench.probes import timed

ROUNDS = 3
TOOLS = 25
# Each command has something that it must print. Of the others, only the help is timed.
COMMANDS = {
    "--version": __version__,
    "--help": "status",
    "status": "s0",
    "status s0": "s0",
    "tools": "s0__echo",
    'call s0__echo {"text":"hello"}': "hello",
    "check": "Valid units",
    "explain s0": "no network",
    "logs": "s0",
    "audit s0": "echo ok",
    "review": "Nothing to review",
    "reload": "Reloaded",
    "add": "filesystem",
    "secret list": "SOURCE",
    "token list": "CREATED",
    "shell s0 -- echo hello": "hello",
}


def contender(units, commands):
    def time(command, expected):
        return timed(lambda: home.run(*command.split()), lambda output: expected in output)

    servers = [links.echo_server(TOOLS)] * units
    with links.scratch(*servers) as home, links.connect(home, tools=units * TOOLS):
        while True:
            yield {command: time(command, expected) for command, expected in commands.items()}


def run(bench):
    others = set(main.list_commands(None)) - {command.split()[0] for command in COMMANDS}
    helps = {f"{name} --help": f"mcpd {name}" for name in sorted(others)}
    contenders = {"1 unit": contender(1, COMMANDS | helps), "50 units": contender(50, COMMANDS)}
    tables.beside(bench.medians(contenders), "1 unit")
