"""This times messages of other shapes, in ms. The unit "secrets" has three secrets."""

import functools
import zlib

from tests.jobs.bench import links, tables
from tests.jobs.bench.probes import timed
from tests.jobs.bench.rounds import standing

ROUNDS = 3
# Each size is in bytes, with the number of calls in a round.
SIZES = {"1 kB": (1000, 100), "8 MB": (8_000_000, 1)}
TEXTS = {
    "prose": "The quick brown fox jumps over the lazy dog, 42 times. ",
    "escapes": '{"path": "C:\\\\temp\\\\a%20b"}\r\n\t\x1b[1m"quoted"\x1b[0m\n',
    "non-ASCII text": "Grüße, 世界! Привет 🙂 مرحبا \u2028",
}
SECRETS = {
    "TOKEN": {"command": ["echo", "t0ken-0123456789-abcdefghij"]},
    "KEY": {"command": ["echo", 'k3y/with+signs="0123456789"']},
    "DATABASE_URL": {"command": ["echo", "postgres://shop:pa55-w0rd-xyz@localhost/shop"]},
}


def result(link, text, size, count):
    times = size // len(text.encode())
    call = functools.partial(link.call, "repeat", text=text, times=times)
    return timed(call, (text * times).__eq__, count)


def argument(link, text, rows, count):
    expected = f"{zlib.crc32(text.encode())} {len(rows)}"
    return timed(lambda: link.call("checksum", text=text, rows=rows), expected.__eq__, count)


def resource(link, size, count):
    listed = link.client.request("resources/list", {})["resources"]
    uri = next(each["uri"] for each in listed if each["name"].endswith(str(size)))
    read = functools.partial(link.client.request, "resources/read", {"uri": uri})
    return timed(read, lambda reply: reply["contents"][0]["text"] == "x" * size, count)


def progress(link, steps, count):
    client = link.client
    params = {"name": link.tool("progress"), "arguments": {"steps": steps}}

    def call():
        ident = client.send("tools/call", params | {"_meta": {"progressToken": "p"}})
        client.wait(lambda: client.inbox and client.inbox[-1].get("id") == ident)
        return [client.inbox.popleft() for _ in range(len(client.inbox))]

    def is_right(heard):
        told = [each["params"]["progress"] for each in heard[:-1]]
        return (
            told == [*range(1, steps + 1)] and heard[-1]["result"]["content"][0]["text"] == "done"
        )

    return timed(call, is_right, count)


def probe(link):
    figures = {}
    for label, (size, count) in SIZES.items():
        link.resume()
        for kind, text in TEXTS.items():
            figures[f"{label} result of {kind}"] = result(link, text, size, count)
        text = "".join(TEXTS.values())
        text *= size // len(text.encode())
        rows = [{"id": number, "tags": ["a", "b"]} for number in range(size // 36)]
        figures[f"{label} argument, one text"] = argument(link, text, [], count)
        figures[f"{label} argument, many objects"] = argument(link, "", rows, count)
        figures[f"{label} resource"] = resource(link, size, count)
    figures["10 progress reports"] = progress(link, 10, 50)
    figures["10,000 progress reports"] = progress(link, 10_000, 1)
    return figures


def run(bench):
    server = links.own_server()
    openings = {
        "direct": links.direct(server),
        "connect": links.mcpd(server),
        "secrets": links.mcpd(server, secrets=SECRETS),
        "HTTP": links.mcpd_http(server),
    }
    tables.beside(bench.medians({name: standing(each, probe) for name, each in openings.items()}))
