"""This times a server's start, up to its first answer. mcpd is running, and has a catalogue."""

import load

from tests.jobs.bench import links, peers, probes, tables
from tests.jobs.bench.rounds import afresh
from tests.support import eventually

ROUNDS = 11
ADDED = "added ms"
RUNTIME = "sandbox-runtime"
NETWORK = {"allow": ["localhost:8000"]}


def answered(link, start):
    assert link.call("echo", text="hello") == "hello"
    return {"ms": probes.ms_since(start)}


def launched(open_link, *arguments):
    probes.settle()
    with open_link(*arguments) as link:
        return answered(link, link.started)


def mcpd(is_first=False, **keys):
    with links.scratch(links.echo_server(), share="none", **keys) as home:
        home.run("call", "s0__echo", '{"text": "hello"}')
        while True:
            if is_first:  # No helper is left from an earlier start.
                home.run("shutdown")
            with links.connect(home) as link:
                eventually(lambda: not home.pids("s0"))  # The call then has to start one.
                probes.settle()
                figures = answered(link, load.now())
            yield figures


def run(bench):
    figures = bench.medians(
        {
            "direct": afresh(launched, links.direct, links.echo_server()),
            "no network": mcpd(),
            "with network": mcpd(network=NETWORK),
            "with network, a daemon's first": mcpd(is_first=True, network=NETWORK),
        },
        {RUNTIME: afresh(launched, peers.peer, RUNTIME)},
    )
    tables.added(figures, "ms", ADDED)
    tables.show(figures)
    tables.verdicts(
        tables.against(figures, "no network", ADDED, [RUNTIME], 15),
        tables.against(figures, "with network", ADDED, [RUNTIME], 4),
    )
