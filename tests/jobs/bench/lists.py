"""This times a start, up to the first full list of 10 servers with 50 tools each."""

import shutil

import load

from tests.jobs.bench import links, peers, probes, tables
from tests.jobs.bench.rounds import afresh

ROUNDS = 5
SERVERS, TOOLS = 10, 50
FIRST = "first list ms"


def first_list(opening):
    probes.settle()
    with opening as link:
        first = probes.ms_since(link.started)
        assert len(set(link.names)) == SERVERS * TOOLS
        again = probes.timed(
            lambda: load.tool_names(link.client),
            lambda names: sorted(names) == sorted(link.names),
            5,
        )
    return {FIRST: first, "later list ms": again}


def mcpd(is_up=False, is_catalogued=True):
    with links.scratch(*[links.echo_server(TOOLS)] * SERVERS) as home:
        first_list(links.connect(home, tools=SERVERS * TOOLS))
        while True:
            if not is_up:
                home.run("shutdown")
            if not is_catalogued:
                shutil.rmtree(home.mcpd / "cache")
            yield first_list(links.connect(home, tools=SERVERS * TOOLS))


def run(bench):
    whole = SERVERS * TOOLS
    figures = bench.medians(
        {
            "direct, one server": afresh(
                lambda: first_list(links.direct(links.echo_server(whole), tools=whole))
            ),
            "daemon up": mcpd(is_up=True),
            "daemon down": mcpd(),
            "daemon down, no catalogue": mcpd(is_catalogued=False),
        },
        {
            name: afresh(lambda name: first_list(peers.peer(name, SERVERS, TOOLS)), name)
            for name in peers.MERGING
        },
    )
    tables.show(figures)
    tables.verdicts(
        tables.against(figures, "daemon up", FIRST, peers.MERGING, 10),
        tables.against(figures, "daemon down", FIRST, peers.MERGING, 2),
    )
