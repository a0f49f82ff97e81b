"""One life of a scratch home's daemon, seen from outside."""

import contextlib
import json
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

import psutil

from mcpd.base import address


class Holdings(NamedTuple):
    memory: int  # the daemon's, in KiB
    shim_memory: int  # the largest shim's
    descriptors: int
    processes: int
    cgroups: int


class Daemon:
    """Every method blocks."""

    def __init__(self, home):
        """Starts one if there is none."""
        self._home = home
        facts = home.status()["daemon"]
        self.process = psutil.Process(facts["pid"])
        self.port = urlsplit(facts["http"]).port
        self.is_doomed = False
        self._cgroup = facts["cgroup"]

    def control(self, method, **params):
        """What the command of that name does, without its start-up time."""
        request = {"jsonrpc": "2.0", "id": 1, "method": f"mcpd/{method}", "params": params}
        with address.connect(str(self._home.mcpd)) as connection, connection.makefile() as replies:
            connection.sendall(json.dumps(request).encode() + b"\n")
            return json.loads(replies.readline())

    def census(self):
        """How many hosts there are, and how many instances of each unit."""
        status = self.control("status")["result"]
        instances = {unit["name"]: len(unit["instances"]) for unit in status["units"]}
        return status["daemon"]["hosts"], instances

    def descendants(self):
        return self.process.children(recursive=True)

    def servers(self, script):
        """Each running server's process, with its unit."""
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
    """Anonymous pages alone, since the kernel drops and reloads the others as it likes."""
    usage = process.memory_info()
    return (usage.rss - usage.shared) >> 10
