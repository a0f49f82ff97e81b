"""Starts the real services that some servers need. They end with the run's PID namespace."""

import socket
import subprocess
import sys
import tempfile
import time

from tests.jobs.survey.isolation import PROGRAMS

_POSTGRESQL = """
    PATH=$PATH:$(printf %s: /usr/lib/postgresql/*/bin)
    initdb --no-sync --auth scram-sha-256 --username baker --pwfile <(echo sourdough1) data
    exec postgres -D data -k "$PWD"
"""
_JUPYTER = f"""
    export HOME=$PWD PATH="{PROGRAMS}/jupyter/bin:$PATH"
    exec jupyter lab --no-browser --log-level WARN --IdentityProvider.token notebook-token-1
"""
_SERVICES = {
    "postgresql": (5432, _POSTGRESQL),
    "redis": (6379, "exec redis-server"),
    "jupyter": (8888, _JUPYTER),
}
_START_TIMEOUT = 120


def start(needs):
    for name in _SERVICES.keys() & needs:
        port, script = _SERVICES[name]
        folder = tempfile.mkdtemp(prefix=name)
        process = subprocess.Popen(["bash", "-ec", script], cwd=folder, stdout=sys.stderr)
        deadline = time.monotonic() + _START_TIMEOUT
        while not _listens(port):
            if process.poll() is not None or time.monotonic() > deadline:
                sys.exit(f"{name} did not start")
            time.sleep(0.1)


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
