"""Measure this code beside the last release, in interleaved rounds, and print a Markdown table.

Usage: python -m tests.jobs.compare RELEASED_MCPD CURRENT_MCPD [ROUNDS]
"""

import contextlib
import json
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

from tests.support import CACHE, PYTHON, eventually
from tests.support.home import Home

ECHO = Path(__file__).with_name("bench") / "server.py"
NODE_SERVER = CACHE / "node/node_modules/.bin/mcp-server-filesystem"
PYTHON_SERVER = CACHE / "python-servers/bin/mcp-server-git"
IN_FLIGHT = 32
SANDBOXES = 20
FILES = 1000


class Session:
    """A client that does as little as it can, so that the time is mcpd's."""

    def __init__(self, home, unit):
        self._process = home.spawn("connect", unit)
        hello = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "x"}}
        self.send(line("initialize", hello))
        self.read()

    def send(self, data):
        os.write(self._process.stdin.fileno(), data)

    def read(self):
        answer = self._process.stdout.readline()
        assert b'"result"' in answer and b'"isError":true' not in answer, answer[:500]

    def time_call(self, tool, **arguments):
        """In milliseconds."""
        request = line("tools/call", {"name": tool, "arguments": arguments})
        start = time.perf_counter()
        self.send(request)
        self.read()
        return (time.perf_counter() - start) * 1000

    def close(self):
        self._process.communicate()


def line(method, params, ident=1):
    message = {"jsonrpc": "2.0", "id": ident, "method": method, "params": params}
    return json.dumps(message).encode() + b"\n"


def session(home, unit):
    eventually(lambda: not home.pids(unit))
    return contextlib.closing(Session(home, unit))


def set_up(home, large):
    project = home.folder("user/project")
    for part in "objects", "refs":
        home.folder(f"user/project/.git/{part}")
    home.file("user/project/.git/HEAD", "ref: refs/heads/main\n")
    for number in range(FILES):
        home.file(f"user/project/{number % 20}/{number}.txt", "text\n")
    echo = [PYTHON, "-IS", ECHO, "2025-11-25"]
    home.unit("echo", command=echo)
    home.unit("small", command=echo, files={"write": [project]})
    home.unit("large", command=echo, files={"write": [large]})
    home.unit("node", command=[NODE_SERVER, project], files={"write": [project]})
    home.unit("python", command=[PYTHON_SERVER], files={"write": [project]})
    for unit in "echo", "small", "node", "python":
        home.run("tools", unit)


def calls(home):
    with session(home, "echo") as client:
        times = [client.time_call("echo", text="hello") for _ in range(3000)]
        call = {"name": "echo", "arguments": {"text": "hello"}}
        batch = b"".join(line("tools/call", call, ident) for ident in range(IN_FLIGHT))
        start = time.perf_counter()
        for _ in range(400):
            client.send(batch)
            for _ in range(IN_FLIGHT):
                client.read()
        rate = 400 * IN_FLIGHT / (time.perf_counter() - start)
    return {"Call p50, µs": statistics.median(times[500:]) * 1000, "Calls a second": rate}


def starts(home):
    project = home.user / "project"
    figures = {}
    with session(home, "small") as client:
        figures["First answer of a small server, ms"] = client.time_call("echo", text="")
    with session(home, "python") as client:
        taken = client.time_call("git_branch", repo_path=str(project), branch_type="local")
        figures["First answer of mcp-server-git (Python), ms"] = taken
    with session(home, "node") as client:
        taken = client.time_call("list_allowed_directories")
        figures["First answer of server-filesystem (Node), ms"] = taken
        paths = sorted(map(str, project.glob("*/*.txt")))
        figures[f"One call that reads {FILES:,} files, ms"] = client.time_call(
            "read_multiple_files", paths=paths
        )
    return figures


def large_start(home):
    with session(home, "large") as client:
        return client.time_call("echo", text="")


def memory(home):
    time.sleep(1)  # The daemon gives memory back once it is idle.
    daemon = home.daemon()
    figures = {"Daemon after these calls, MiB": daemon.memory_full_info().pss / 2**20}
    with contextlib.ExitStack() as clients:
        for _ in range(SANDBOXES):
            clients.enter_context(contextlib.closing(Session(home, "small"))).time_call(
                "echo", text=""
            )
        brokers = [each for each in daemon.children() if "broker.serving" in str(each.cmdline())]
        total = sum(each.memory_full_info().pss for each in (daemon, *brokers)) / 2**20
    return figures | {f"Daemon and broker with {SANDBOXES} sandboxes, MiB": total}


def make_large_folder(folder):
    """It has 2,000 repositories and 500,000 folders."""
    for repository in range(2000):
        for name in ".git", *range(248):
            os.makedirs(f"{folder}/{repository}/{name}")
    return folder


def main(released, current, rounds="15"):
    with tempfile.TemporaryDirectory() as scratch, contextlib.ExitStack() as cleanup:
        large = make_large_folder(Path(scratch, "large"))
        homes = [
            Home(Path(scratch, name), program)
            for name, program in (("a", released), ("b", current))
        ]
        results = [[], []]
        for home in homes:
            cleanup.callback(home.close)
            set_up(home, large)
        for _ in range(int(rounds)):
            for home, figures in zip(homes, results, strict=True):
                figures.append(calls(home) | starts(home))
        medians = [
            {name: statistics.median(each[name] for each in figures) for name in figures[0]}
            | memory(home)
            for home, figures in zip(homes, results, strict=True)
        ]
        homes[1].run("tools", "large")
        with_large = statistics.median(large_start(homes[1]) for _ in range(int(rounds)))
    print("| Measure | Release | Now | Ratio |\n|---|---|---|---|")
    for name, before in medians[0].items():
        now = medians[1][name]
        print(f"| {name} | {before:,.1f} | {now:,.1f} | {now / before:.2f} |")
    print(f"| The small server, with 500,000 folders granted, ms | | {with_large:,.1f} | |")


if __name__ == "__main__":
    main(*sys.argv[1:])
