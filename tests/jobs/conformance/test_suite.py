"""These tests run the official conformance suite and the Inspector. Use `./run conformance`."""

import json
import os
import re
import subprocess

import pytest

from tests.support import CACHE, LEGACY, MODERN

BIN = CACHE / "conformance/node_modules/.bin"
FIXTURE = 'from mcp_everything_server.server import mcp; mcp.run("stdio")'


@pytest.fixture
def url(home):
    home.unit("fixture", command=[CACHE / "fixture/bin/python", "-c", FIXTURE])
    home.settings(http={"listen": "127.0.0.1:0", "auth": "same-user"})
    home.run("call", "fixture__test_simple_text")
    return home.status()["daemon"]["http"]


@pytest.mark.parametrize(("revision", "scenarios"), [(MODERN, 37), (LEGACY, 30)])
def test_the_suite_scores_what_it_scores_directly(home, url, revision, scenarios):
    command = [BIN / "conformance", "server", "--url", f"{url}/units/fixture"]
    command += ["--requirements", revision, "-o", home.root / "results"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    everything, _, unscored = done.stdout.partition("=== SUMMARY ===")[2].partition("Not scored")
    scored = {
        name: mark
        for mark, name in re.findall(r"^(.) (\S+): \d+ passed", everything, re.MULTILINE)
        if f" {name} (" not in unscored
    }
    assert list(scored.values()) == ["✓"] * scenarios


@pytest.mark.parametrize("transport", ["stdio", "http"])
def test_the_inspector_lists_and_calls(home, url, transport):
    stdio = {"command": home.program, "args": ["connect"], "env": home.environment}
    server = stdio if transport == "stdio" else {"type": "http", "url": url}
    config = home.file("inspector.json", json.dumps({"mcpServers": {"mcpd": server}}))

    def inspect(*words):
        command = [BIN / "mcp-inspector", "--cli", "--config", config, "--server", "mcpd", *words]
        environment = {"HOME": home.user, "PATH": os.environ["PATH"]}
        # The user's own keyring must not be used.
        environment["MCP_INSPECTOR_SECRET_STORE"] = "memory"
        return json.loads(subprocess.check_output(command, env=environment))

    tool = "fixture__test_simple_text"
    assert tool in [each["name"] for each in inspect("--method", "tools/list")["tools"]]
    called = inspect("--method", "tools/call", "--tool-name", tool)
    assert "simple text" in called["content"][0]["text"]
