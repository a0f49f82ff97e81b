"""This pairs each era of client with each era of server. A direct client uses its server's era."""

import itertools

from tests.jobs.bench import links, probes, tables
from tests.jobs.bench.rounds import standing
from tests.support import LEGACY, MODERN

ROUNDS = 3
ERAS = {"legacy": LEGACY, "modern": MODERN}


def probe(link):
    return probes.echoes(link, seconds=0.2) | {"8 MB ms": probes.blob_ms(link, count=1)}


def run(bench):
    ways = {"connect": links.mcpd, "HTTP": links.mcpd_http}
    for server_era, revision in ERAS.items():
        server = links.own_server(revision)
        openings = {"direct": links.direct(server, revision=revision)} | {
            f"{era} client, {way}": ways[way](server, ERAS[era])
            for way, era in itertools.product(ways, ERAS)
        }
        figures = bench.medians({name: standing(each, probe) for name, each in openings.items()})
        for name, each in figures.items():
            each["p50 / direct"] = tables.ratio(figures, (name, probes.P50), ("direct", probes.P50))
        tables.show(figures, f"{server_era} server")
