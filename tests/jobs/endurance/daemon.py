"""This module watches one daemon process of a scratch home from outside."""

import contextlib
import json
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

import psutil

from mcpd.base import address


class Holdings(NamedTuple):
    memory: int  # This is the daemon's, in KiB.
    shim_memory: int  # This is the largest shim's.
    descriptors: int
    processes: int
    cgroups: int


class Daemon:
    """Every method blocks."""

    def __init__(self, home):
        """Start a daemon if there is none."""
        self._home = home
        facts = home.status()["daemon"]
        self.process = psutil.Process(facts["pid"])
        self.port = urlsplit(facts["http"]).port
        self.is_doomed = False
        self._cgroup = facts["cgroup"]

    def control(self, method, **params):
        """Do what the command of that name does, without its start-up time."""
        request = {"jsonrpc": "2.0", "id": 1, "method": f"mcpd/{method}", "params": params}
        with address.connect(str(self._home.mcpd)) as connection, connection.makefile() as replies:
            connection.sendall(json.dumps(request).encode() + b"\n")
            return json.loads(replies.readline())

    def census(self):
        """Count the clients, and the instances of each unit."""
        status = self.control("status")["result"]
        instances = {unit["name"]: len(unit["instances"]) for unit in status["units"]}
        return status["daemon"]["hosts"], instances

    def descendants(self):
        return self.process.children(recursive=True)

    def servers(self, script):
        """Return each running server's process, with its unit."""
        found = []
        for process in self.descendants():
            with contextlib.suppress(psutil.Error):
                if (words := process.cmdline())[2:3] == [script]:
                    found.append((process, words[3]))
        return found

    def holdings(self, shims):
        groups = Path(self._cgroup).iterdir() if self._cgroup else ()
        return Holdings(
            _memory(self.process),
            max(_memory(psutil.Process(pid)) for pid in shims),
            self.process.num_fds(),
            len(self.descendants()),
            sum(each.is_dir() for each in groups),
        )


def _memory(process):
    """Count only anonymous pages, since the kernel drops and reloads the others at any time."""
    usage = process.memory_info()
    return (usage.rss - usage.shared) >> 10
