"""This measures an 8 MB result. Growth is the gateway's peak RSS above what it held before."""

from tests.jobs.bench import links, peers, probes, tables

ROUNDS = 7
ADDED, GROWTH = "added ms", "growth / message"


def contender(opening):
    with opening as link:
        probes.echoes(link, count=100)
        probes.reset_peak_rss(link.pid)
        resting = probes.peak_rss(link.pid)
        while True:
            time, peak = probes.blob_ms(link), probes.peak_rss(link.pid)
            yield {"ms": time, "peak MiB": peak, GROWTH: (peak - resting) * probes.MIB / 8e6}


def run(bench):
    server = links.echo_server()
    ours = {"mcpd connect": links.mcpd(server), "mcpd, HTTP": links.mcpd_http(server)}
    figures = bench.medians(
        {name: contender(each) for name, each in ({"direct": links.direct(server)} | ours).items()},
        {name: contender(peers.peer(name)) for name in peers.ALL},
    )
    tables.added(figures, "ms", ADDED)
    tables.show(figures)
    tables.verdicts(
        *(tables.against(figures, name, ADDED, peers.ALL, 2) for name in ours),
        *(
            tables.at_most(f"{name}: {GROWTH}", figures.get(name, {}).get(GROWTH), 3)
            for name in ours
        ),
    )
