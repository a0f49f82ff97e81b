"""A Home is a scratch user, with a home folder, an mcpd home and a daemon of their own."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import psutil
import tomlkit

from tests.support import LEGACY, PYTHON, SERVERS, WAIT_TIMEOUT, eventually
from tests.support.client import Client


class Home:
    def __init__(self, root, program=None, uid=None):
        """With `uid`, every command runs as that user, who is first given all of `root`."""
        self.root = root
        self.program = str(program or Path(sys.executable).with_name("mcpd"))
        self.user = self.folder("user")
        self.mcpd = self.folder("mcpd")
        self.environment = {"HOME": str(self.user), "MCPD_HOME": str(self.mcpd), "PATH": "/usr/bin"}
        self.script = shutil.copy(SERVERS / "puppet.py", self.folder("servers"))
        self._uid = uid
        self._clients = []
        self._was_killed = False

    def folder(self, name):
        (self.root / name).mkdir(parents=True, exist_ok=True)
        return self.root / name

    def file(self, name, content=""):
        file = self.root / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(content)
        return file

    def unit(self, name, **keys):
        return self.file(f"mcpd/units/{name}.toml", _toml(keys))

    def puppet(self, name="p", revision=LEGACY, options=None, **keys):
        options = {"name": name, "revisions": [revision]} | (options or {})
        return self.unit(name, command=[PYTHON, "-IS", self.script, json.dumps(options)], **keys)

    def settings(self, **keys):
        self.file("mcpd/mcpd.toml", _toml(keys))

    def spawn(self, *words, **options):
        options = {"env": self.environment, "cwd": self.user} | options
        if self._uid is not None:
            subprocess.run(["chown", "-hR", f"{self._uid}:{self._uid}", self.root], check=False)
            options |= {"user": self._uid, "group": self._uid, "extra_groups": []}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        return subprocess.Popen([self.program, *map(str, words)], **pipes | options)

    def run(self, *words, status=0, stdin="", timeout=2 * WAIT_TIMEOUT, **options):
        """Return what a command prints on both streams."""
        process = self.spawn(*words, stderr=subprocess.STDOUT, text=True, **options)
        output, _ = process.communicate(stdin, timeout=timeout)
        assert process.returncode == status, output
        return output

    def connect(self, *words, revision=LEGACY, capabilities=None, **options):
        """Return a client that has sent nothing yet."""
        self._clients.append(
            Client(self.spawn("connect", *words, **options), revision, capabilities)
        )
        return self._clients[-1]

    def client(self, *words, **options):
        return self.connect(*words, **options).initialize()

    def status(self, unit=None):
        report = json.loads(self.run("status", "--json"))
        return next(each for each in report["units"] if each["name"] == unit) if unit else report

    def pids(self, unit):
        return [instance["pid"] for instance in self.status(unit)["instances"]]

    def log(self, unit):
        file = self.mcpd / f"state/logs/{unit}.log"
        return file.read_text() if file.exists() else ""

    def daemon(self):
        return psutil.Process(self.status()["daemon"]["pid"])

    def kill(self, daemon):
        self._was_killed = True
        daemon.kill()
        with contextlib.suppress(psutil.NoSuchProcess):  # Its last thread keeps its sockets open.
            eventually(lambda: not is_alive(daemon) and daemon.num_threads() == 1)

    def close(self):
        for client in self._clients:
            client.close()
        if self._was_killed:
            self.status()  # A successor removes the cgroups that were left.
        if os.path.exists(self.mcpd / "mcpd.sock") or os.path.exists(self.user / ".local/state"):
            self.run("shutdown")
        for log in self.mcpd.glob("state/daemon.log"):
            assert "Traceback" not in log.read_text(), log.read_text()


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def _toml(keys):
    return tomlkit.dumps(json.loads(json.dumps(keys, default=str)))
