"""This measures small calls to one echo server. CPU is the gateway's own, or the server's."""

from pathlib import Path

from tests.jobs.bench import links, peers, tables
from tests.jobs.bench.probes import P50, RATE, echoes
from tests.jobs.bench.rounds import standing

ROUNDS = 9


def warm_up(link):
    """Node's compiler needs about 20,000 calls to reach its best."""
    is_node = Path(f"/proc/{link.pid}/exe").resolve().name == "node"
    echoes(link, seconds=5 if is_node else 0.3, count=10_000)


def run(bench):
    server = links.echo_server()
    ours = {
        "direct": links.direct(server),
        "mcpd connect": links.mcpd(server),
        "mcpd, HTTP": links.mcpd_http(server),
    }
    figures = bench.medians(
        {name: standing(opening, echoes, warm_up) for name, opening in ours.items()},
        {name: standing(peers.peer(name), echoes, warm_up) for name in peers.ALL},
    )
    tables.show(figures)
    tables.verdicts(
        tables.against(figures, "mcpd connect", P50, peers.ALL, 2),
        tables.against(figures, "mcpd connect", RATE, peers.ALL, 5, best=max),
        tables.against(figures, "mcpd, HTTP", P50, peers.STREAMABLE, 2),
        tables.against(figures, "mcpd, HTTP", RATE, peers.STREAMABLE, 3, best=max),
    )
