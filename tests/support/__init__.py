"""The tests share these helpers: a scratch home with its own daemon, and raw JSON-RPC clients."""

import json
import time
from pathlib import Path

ROOT = Path(__file__).parents[2]
CACHE = ROOT / ".cache"  # `./run test` installs the real servers and SDKs here.
SERVERS = ROOT / "tests/servers"
PYTHON = "/usr/bin/python3"

MODERN = "2026-07-28"
LEGACY = "2025-11-25"
ERAS = [LEGACY, MODERN]
REVISIONS = ["2024-11-05", "2025-03-26", "2025-06-18", LEGACY, MODERN]
PREFIX = "io.modelcontextprotocol/"
WAIT_TIMEOUT = 30  # Only a failing test waits this long.


def eventually(probe):
    """Poll until `probe` returns something true, and return that."""
    deadline = time.monotonic() + WAIT_TIMEOUT
    while not (found := probe()):
        assert time.monotonic() < deadline, f"still {found!r} after {WAIT_TIMEOUT} s"
        time.sleep(0.02)
    return found


def text_of(result):
    return "\n".join(block["text"] for block in result["content"])


def value_of(result):
    """Decode what a tool of the puppet returned. A note of mcpd's may follow it."""
    assert not result.get("isError"), result
    return json.loads(result["content"][0]["text"])


def failure_of(result):
    assert result.get("isError"), result
    return text_of(result)


def envelope(capabilities=None):
    return {PREFIX + "protocolVersion": MODERN, PREFIX + "clientCapabilities": capabilities or {}}
