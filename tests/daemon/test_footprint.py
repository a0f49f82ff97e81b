"""What the daemon loads and keeps."""

import re

from tests.support import eventually, text_of

# Each of these would cost milliseconds at every start, and hundreds of kilobytes.
HEAVY = {
    *("click", "cryptography", "dnslib", "dotenv", "email", "h11", "httptools", "httpx2", "mcp"),
    *("mcpd.cli", "mcpd.manage", "pyroute2", "secretstorage", "tabulate", "tree_sitter"),
    "tomlkit",
}


def test_serving_a_plain_unit_loads_nothing_heavy(home):
    home.puppet()
    with (trace := home.file("trace")).open("w") as stream:
        daemon = home.spawn("serve", env=home.environment | {"PYTHONVERBOSE": "1"}, stderr=stream)
    with daemon:
        try:
            eventually((home.mcpd / "mcpd.sock").exists)
            client = home.client()
            assert "p__echo" in client.names()
            assert client.value("p__echo", a=1) == {"a": 1}
            assert home.daemon().pid == daemon.pid
        finally:
            daemon.terminate()
    loaded = set(re.findall(r"^import '([\w.]+)'", trace.read_text(), re.MULTILINE))
    assert {"trio", "mcpd.router.router"} <= loaded
    assert not loaded & HEAVY


def test_the_memory_of_large_messages_goes_back(home):
    home.puppet()
    client, daemon = home.client(), home.daemon()

    def private_memory():
        memory = daemon.memory_info()
        return memory.rss - memory.shared

    client.value("p__pid")
    before = private_memory()
    for _ in range(2):
        assert len(text_of(client.call("p__echo", text="x" * 8_000_000))) > 8_000_000
    eventually(lambda: private_memory() < before + 4_000_000)
