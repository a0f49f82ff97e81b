"""This times `mcpd import --yes`, which starts each server once, and `mcpd eject`."""

import json

from tests.jobs.bench import links, tables
from tests.jobs.bench.probes import timed
from tests.jobs.bench.rounds import afresh

ROUNDS = 3


def probe(count):
    # Identical servers would become one unit.
    commands = {f"s{number}": links.echo_server(2 + number) for number in range(count)}
    entries = {name: {"command": first, "args": rest} for name, (first, *rest) in commands.items()}
    grants = [f"--network={name}=none" for name in entries]
    with links.scratch() as home:
        file = home.file("user/.cursor/mcp.json", json.dumps({"mcpServers": entries}))

        def time(*words, leaves):
            def is_right(_):
                return json.loads(file.read_text())["mcpServers"].keys() == set(leaves)

            return timed(lambda: home.run("import", *words), is_right)

        return {
            "plan ms": time("--dry-run", *grants, leaves=entries),
            "import ms": time("--yes", *grants, leaves=["mcpd"]),
            "undo ms": time("--undo", "--yes", leaves=entries),
        }


def run(bench):
    tables.show(bench.medians({f"{count} entries": afresh(probe, count) for count in (2, 20)}))
