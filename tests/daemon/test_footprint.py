"""What the daemon loads and keeps."""

import re
import sys

from mcpd.imports import hidden, postponed
from tests.support import eventually, text_of

# Each costs every start milliseconds, and the daemon hundreds of kilobytes.
HEAVY = {
    *("asyncio", "click", "cryptography", "dnslib", "dotenv", "email", "h11", "idna", "mcp"),
    *("mcpd.cli", "mcpd.manage", "pygments", "pyroute2", "rich"),
    *("secretstorage", "ssl", "tabulate", "tree_sitter", "httptools", "httpx2"),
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
        return (memory := daemon.memory_info()).rss - memory.shared

    client.value("p__pid")
    before = private_memory()
    for _ in range(2):
        assert len(text_of(client.call("p__echo", text="x" * 8_000_000))) > 8_000_000
    eventually(lambda: private_memory() < before + 4_000_000)


def test_a_postponed_module_loads_when_it_is_first_used(tmp_path, monkeypatch):
    (tmp_path / "costly.py").write_text("answer = 42")
    monkeypatch.syspath_prepend(tmp_path)
    with postponed("costly"):
        import costly
    assert "costly" not in sys.modules
    assert costly.answer == sys.modules.pop("costly").answer == 42
    with postponed("costly"):
        from costly import answer
    assert answer == sys.modules.pop("costly").answer


def test_a_module_that_is_loaded_already_stays_as_it_is():
    with hidden("re"), postponed("re"):
        assert sys.modules["re"] is re
    assert sys.modules["re"] is re
