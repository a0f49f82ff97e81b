import subprocess

import pytest

from mcpd.manage.clients import formats
from tests.support import LEGACY
from tests.support.client import Client


@pytest.fixture
def started(home):
    """Runs an entry as a client would, with next to no environment."""
    clients = []

    def start(entry):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        command = [entry["command"], *entry["args"]]
        process = subprocess.Popen(command, env={"HOME": str(home.user)}, cwd="/", **pipes)
        clients.append(Client(process, LEGACY, None))
        return clients[-1].initialize()

    yield start
    for client in clients:
        client.close()


@pytest.fixture(autouse=True)
def usual_folders(monkeypatch):
    for variable in formats.RELOCATIONS.values():
        monkeypatch.delenv(variable, raising=False)
