"""This times search mode, in ms. The first search builds the index."""

import json

from tests.jobs.bench import links, tables
from tests.jobs.bench.probes import timed
from tests.jobs.bench.rounds import afresh

ROUNDS = 3
UNITS = 5
BROAD = "search the records that match a query"  # Nearly every tool has these words.


def times(link):
    def time(tool, is_right, count, **arguments):
        return timed(lambda: link.call(tool, **arguments), is_right, count)

    def describes_echo(text):
        return json.loads(text)["inputSchema"]["required"] == ["text"]

    narrow = {"query": "s3 return text unchanged", "limit": 1}
    wrapped = {"name": "s3__echo", "arguments": {"text": "hello"}}
    return {
        "first search": time("search_tools", lambda text: "s3__echo" in text, 1, **narrow),
        "narrow search": time("search_tools", lambda text: "s3__echo" in text, 20, **narrow),
        "broad search": time(
            "search_tools", lambda text: text.count("__search_records_") == 10, 20, query=BROAD
        ),
        "describe": time("describe_tool", describes_echo, 100, name="s3__echo"),
        "call": time("call_tool", "hello".__eq__, 500, **wrapped),
    }


def probe(tools):
    with links.searching(UNITS, tools // UNITS) as link:
        return times(link)


def run(bench):
    contenders = {f"{tools:,} tools": afresh(probe, tools) for tools in (100, 5000)}
    tables.beside(bench.medians(contenders), "100 tools")
