"""A bug in one request, connection or unit leaves the daemon serving the others."""

import subprocess
import sys

from tests.support import eventually, failure_of

SABOTAGE = """
from mcpd.__main__ import main
from mcpd.daemon import unix
from mcpd.router import dispatch
from mcpd.transports import stdio

def broken_if(is_victim, function):
    return lambda *arguments: 1 / 0 if is_victim(*arguments) else function(*arguments)

dispatch._LEGACY["prompts/list"] = lambda *_: 1 / 0
connection, relay = unix._Connection, stdio._ProcessRelay
connection._on_chunk = broken_if(lambda _, data: b"poison" in data, connection._on_chunk)
relay._on_stdout = broken_if(lambda _, data: b"venom" in data, relay._on_stdout)
main()
"""


def test_a_bug_costs_only_what_it_happened_in(home):
    home.puppet()
    home.puppet("victim")
    command = [sys.executable, "-c", SABOTAGE, "serve"]
    with subprocess.Popen(command, env=home.environment, stderr=subprocess.DEVNULL) as daemon:
        try:
            eventually((home.mcpd / "mcpd.sock").exists)
            client, other = home.client(), home.client()
            process = client.value("p__pid")
            assert client.error("prompts/list")["code"] == -32603
            assert failure_of(other.call("p__echo", text="poison"))
            assert "hit a bug" in failure_of(client.call("victim__echo", text="venom"))
            assert client.value("p__pid") == process and home.daemon().pid == daemon.pid
        finally:
            daemon.terminate()
    log = home.mcpd / "state/daemon.log"
    assert log.read_text().count("ZeroDivisionError") == 3
    log.unlink()  # the fixture takes any traceback for a failure
