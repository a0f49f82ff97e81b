"""This scratch user keeps everything in the default places, and has mcpd in their home."""

import json
import shutil
import subprocess

import tomlkit

from tests.support import CACHE, LEGACY, SERVERS
from tests.support.client import Client
from tests.support.home import Home


class User(Home):
    def __init__(self, root):
        self.venv = root / "user/.local/share/mcpd/venv"
        super().__init__(root, program=self.venv / "bin/mcpd")
        self.environment = {
            "HOME": str(self.user),
            "PATH": "/usr/bin",
            "BROWSER": str(SERVERS / "browser.py"),
        }

    def install(self, version):
        """Put a venv that `./run upgrade` has made at the one path, as an installer does.

        Imported entries name that path, and running processes load further modules from it.
        """
        source = CACHE / "upgrade" / version
        assert source.exists(), f"{source} is missing; run these tests with ./run upgrade"
        if self.venv.exists():
            shutil.rmtree(self.venv)
        shutil.copytree(source, self.venv, symlinks=True)
        script = self.venv / "bin/mcpd"
        text = script.read_text()
        assert str(source) in text, f"{source} was moved; delete it, and run ./run upgrade"
        script.write_text(text.replace(str(source), str(self.venv)))

    def unit(self, name, **keys):
        return self.file(f"user/.config/mcpd/units/{name}.toml", _toml(keys))

    def settings(self, **keys):
        return self.file("user/.config/mcpd/mcpd.toml", _toml(keys))

    def output(self, *words):
        """Return what a successful command prints on stdout."""
        with self.spawn(*words, text=True) as command:
            printed, _ = command.communicate("")
        assert command.returncode == 0, printed
        return printed

    def audit(self, *words):
        return [json.loads(line) for line in self.output("audit", "--json", *words).splitlines()]

    def start_entry(self, entry, folder):
        """Run an entry of a client's file as that client would."""
        process = subprocess.Popen(
            [entry["command"], *entry["args"]],
            env={"HOME": str(self.user)},
            cwd=folder,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        self._clients.append(Client(process, LEGACY))
        return self._clients[-1].initialize()

    def disconnect(self, keep=()):
        """End the clients, and so the servers that are theirs alone."""
        for client in self._clients:
            if client not in keep:
                client.close()
        self._clients = list(keep)


def evaluate(client, code, tool="evaluate"):
    """Return the value of Python code inside the puppet's sandbox."""
    outcome = client.value(tool, code=code)
    assert "value" in outcome, outcome
    return outcome["value"]


def _toml(keys):
    return tomlkit.dumps(json.loads(json.dumps(keys, default=str)))
