"""This measures PSS in MiB of each gateway's own process, and of its helpers."""

import contextlib
import dataclasses
import re
import time

import psutil

from tests.jobs.bench import egress, links, peers, probes, tables
from tests.jobs.bench.rounds import afresh

ROUNDS = 1
IDLE, LOADED = "idle", "after load"
NOT_A_HELPER = re.compile(r"bwrap|echo_server\.py|puppet\.py")


def resting(pid):
    time.sleep(1)
    return probes.pss([psutil.Process(pid)])


def helpers(pid):
    """Return the gateway's descendants that are neither a server nor its sandbox."""
    beneath = psutil.Process(pid).children(recursive=True)
    return [each for each in beneath if not NOT_A_HELPER.search(" ".join(each.cmdline()))]


def probe(open_link, *arguments):
    with open_link(*arguments) as link:
        figures = {IDLE: resting(link.pid), "idle RSS": probes.rss(link.pid)}
        probes.echoes(link, seconds=1, count=20_000)
        return figures | {LOADED: resting(link.pid), "helpers": probes.pss(helpers(link.pid))}


@contextlib.contextmanager
def with_tls():
    with links.scratch(links.echo_server()) as home, egress.mocked(home) as programs:
        home.client().value("p__evaluate", code=programs[egress.HTTPS])
        with links.served(home, "s0") as link:
            yield link


@contextlib.contextmanager
def with_search():
    with links.searching(10, 50) as link:
        assert "s0__echo" in link.call("search_tools", query="s0 echo")
        yield dataclasses.replace(link, names=["s0__echo"])


def run(bench):
    server = links.echo_server()
    ours = {
        "mcpd": afresh(probe, links.mcpd, server),
        "mcpd, HTTP": afresh(probe, links.mcpd_http, server),
        "mcpd, with TLS": afresh(probe, with_tls),
        "mcpd, with search": afresh(probe, with_search),
        "mcpd, with a remote unit": afresh(probe, links.remote, server),
    }
    figures = bench.medians(ours, {name: afresh(probe, peers.peer, name) for name in peers.ALL})
    tables.show(figures)
    growth = tables.ratio(figures, ("mcpd", LOADED), ("mcpd", IDLE))
    tables.verdicts(
        tables.at_most(f"mcpd: {IDLE}", figures.get("mcpd", {}).get(IDLE), 32),
        tables.at_most(f"mcpd: {LOADED} / {IDLE}", growth, 1.1),
    )
