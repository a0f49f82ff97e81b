"""Each peer runs with its fastest documented settings, and logs nothing."""

import contextlib
import json
import shlex

from tests.jobs.bench import links, namespaces
from tests.jobs.bench.installing import PATH, PEERS

PORT = "8931"  # Each has a network to itself.
STREAMABLE = "supergateway", "npm mcp-proxy", "PyPI mcp-proxy", "fastmcp, HTTP"
ALL = "mcp-hub", *STREAMABLE, "fastmcp, stdio"
MERGING = "mcp-hub", "fastmcp, HTTP", "fastmcp, stdio"
ENVIRONMENT = {
    "PATH": PATH,
    "NODE_ENV": "production",
    "DO_NOT_TRACK": "1",
    "FASTMCP_CHECK_FOR_UPDATES": "off",
    "FASTMCP_TELEMETRY_MODE": "off",
    "FASTMCP_LOG_LEVEL": "ERROR",
}
# mcp-hub waits for its marketplace at each start, unless it has a fresh copy.
MARKETPLACE = {
    "registry": {"servers": [{"id": "none"}]},
    "lastFetchedAt": 4102444800000,
    "serverDocumentation": {},
}


def _node(folder, program, options=""):
    return ["node", PEERS / folder / "node_modules/.bin" / program, *options.split()]


def _command(name, server, config):
    fastmcp = [PEERS / "fastmcp/bin/python", links.YARDSTICK / "fastmcp_proxy.py", "reuse"]
    address = f"--host 127.0.0.1 --port {PORT}"
    stateful = f"--outputTransport streamableHttp --stateful --port {PORT} --logLevel none"
    return {
        "mcp-hub": [*_node("mcp-hub", "mcp-hub", f"--port {PORT} --config"), config],
        "supergateway": [
            *_node("supergateway", "supergateway", stateful),
            "--stdio",
            shlex.join(server),
        ],
        "npm mcp-proxy": [
            *_node("npm-mcp-proxy", "mcp-proxy", f"{address} --server stream --no-eventStore --"),
            *server,
        ],
        "PyPI mcp-proxy": [
            PEERS / "pypi-mcp-proxy/bin/mcp-proxy",
            *f"{address} --log-level ERROR --".split(),
            *server,
        ],
        "fastmcp, HTTP": [*fastmcp, "http", config],
        "fastmcp, stdio": [*fastmcp, "stdio", config],
        "sandbox-runtime": [*_node("sandbox-runtime", "srt"), *server],
    }[name]


@contextlib.contextmanager
def peer(name, servers=1, tools=2):
    """Run the peer in its own network, in front of that many echo servers and tools."""
    server = links.echo_server(tools)
    entries = {f"s{n}": {"command": server[0], "args": server[1:]} for n in range(servers)}
    with links.scratch() as home, contextlib.ExitStack() as stack:
        home.environment |= ENVIRONMENT
        home.file("user/.local/share/mcp-hub/cache/registry.json", json.dumps(MARKETPLACE))
        command = _command(
            name, server, home.file("peer.json", json.dumps({"mcpServers": entries}))
        )
        if name in ("mcp-hub", *STREAMABLE):
            url = f"http://127.0.0.1:{PORT}/mcp"
            opening = links.listening(home, command, url, servers * tools, name == "mcp-hub")
        else:
            opening = links.stdio(home, command, servers * tools)
        with namespaces.inside():
            link = stack.enter_context(opening)
        yield link
